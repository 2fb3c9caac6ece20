"""With this folder on PYTHONPATH, the processes that a test starts get the stand-in too."""

import os

import standin

standin.install()
standin.machine.visible = int(os.environ["STANDIN_GPUS"])
