"""A launcher for nvcc that leaves machine code to the driver: upstream has no setting for that."""

import os
import sys

if __name__ == "__main__":
    words = [word.replace(",code=sm_", ",code=compute_") for word in sys.argv[1:]]
    os.execvp(words[0], words)
