"""An extension of griffe: the reference takes each parameter's default from the signature.

Left alone, griffe gives parameters that are described together the type and the default of the
first, and takes the first of ``{"a", "b"}`` to be the default.
"""

import griffe


class Signatures(griffe.Extension):
    def on_function(self, *, func, **_):
        correct(func)

    def on_class(self, *, cls, **_):
        correct(cls)


def correct(thing):
    if thing.docstring is None:
        return
    signature = thing.parameters
    for section in thing.docstring.parsed:
        if section.kind is not griffe.DocstringSectionKind.parameters:
            continue
        for described in section.value:
            if described.name not in signature:
                continue
            own = signature[described.name]
            described.default = own.default
            if any(described.annotation is other.annotation for other in signature):
                described.annotation = own.annotation
