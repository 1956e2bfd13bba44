"""Each module maps the names of its ``CASES`` to calls of the public API.

A name ends in ``_float32`` if the numbers are of single precision, and are compared as such.
"""
