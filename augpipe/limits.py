"""The sizes past which input is refused. docs/sources.md states them for users."""

SOURCE_PIXELS = 150_000_000
MEMBER_BYTES = 512 << 20
TEXT_BYTES = 1 << 20
ARCHIVE_DEPTH = 3
CLASSES = 1_000_000
OUTPUT_SIDE = 8192
COPIES = 256
SETTINGS_BYTES = 16 << 20
SUB_POLICIES = 100_000
POLICY_STEPS = 32
NAME_BYTES = 4096  # of a path inside an archive
# What a whole source may unpack to. Images hardly compress, so far more than this is a bomb or a mistake.
UNPACKED_BYTES = 256 << 20
UNPACKED_RATIO = 200  # more bytes for each byte of the source
UNPACKED_ENTRIES = 500_000  # members of archives, and rows of tables
BYTES_AN_ENTRY = 4  # of the source, for each entry more
