"""The sizes past which input is refused. docs/sources.md states them for users."""

SOURCE_PIXELS = 150_000_000
MEMBER_BYTES = 512 << 20
TEXT_BYTES = 1 << 20
ARCHIVE_DEPTH = 3
CLASSES = 1_000_000
OUTPUT_SIDE = 8192
COPIES = 256  # each is an open file
SETTINGS_BYTES = 16 << 20
SUB_POLICIES = 100_000
POLICY_STEPS = 32
