"""A launcher for nvcc that leaves machine code to the driver: upstream has no setting for that."""

import os
import re
import sys

if __name__ == "__main__":
    words = [re.sub(r"arch=(\w+),code=sm_\w+", r"arch=\1,code=\1", word) for word in sys.argv[1:]]
    os.execvp(words[0], words)
