"""What release 0.1.0 promised: its names, its results, and the things that users stored with it.

``record.py`` wrote everything under ``recorded/``. Do not record again to make a test pass: list a
deliberate correction in ``corrected.py``.
"""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
