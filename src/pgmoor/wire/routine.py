"""These patterns recognise, in one step, a buffer that is a whole request or reply of the commonest kinds.

Taking such a buffer apart in Python would cost more than relaying it. One that is not recognised is only slower.
"""

import re
from typing import Final

# A pattern cannot count, so it lists each length that it knows, with a body of that size.
_SHORT: Final = rb"\0\0\0(?:%s)" % b"|".join(rb"\x%02x.{%d}" % (length, length - 4) for length in range(4, 256))
_TAGS: Final = rb"C(?=.{4}(?:SELECT|INSERT|UPDATE|DELETE) )"

LONGEST_REPLY: Final = 4096  # beyond this, looking at each message is no slower

# Bind, then any of Bind, Describe and Execute, then Sync.
is_run: Final = re.compile(rb"(?=B)(?:[BDE]%s)++S\0\0\0\x04" % _SHORT, re.DOTALL).fullmatch
# Messages that say nothing of the session's state, then ReadyForQuery.
is_reply: Final = re.compile(rb"(?:(?:[DT12n]|%s)%s)*+Z\0\0\0\x05." % (_TAGS, _SHORT), re.DOTALL).fullmatch
