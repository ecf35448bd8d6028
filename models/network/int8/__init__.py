"""A frozen backbone in 8-bit integers, for x86 processors."""
