"""What users stored with each release.

``recorded/RELEASE/AREA-CASE.pickle.gz`` is a pickle that the release wrote, and the ``.json.gz``
beside it has what its views then gave. These are never recorded again: where a view now differs on
purpose, say so in ``changes/AREA.toml``.
"""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
