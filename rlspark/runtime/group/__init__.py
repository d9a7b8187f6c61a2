"""Workers that run one program in step, and add up whole numbers among themselves.

`driver.py` is the way in. Members send to each other (`peers.py`) or, where they cannot, through the driver
(`relay.py`). Whole numbers add up alike in any order, so the path and the number of members change no result.
"""
