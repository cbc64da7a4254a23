"""Runs an unchanged script under torchrun, with every rank on the one GPU."""

import os
import runpy
import sys

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["ONE_GPU"]
os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", LOCAL_RANK="0")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
