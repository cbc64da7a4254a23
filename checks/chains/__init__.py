"""Random chains of ops on DTensors, beside one process. See docs/results.md.

In a program, placements and strides flow from op to op, which the census of single ops cannot
see. Each program applies 3 to 10 ops to a tensor, on a mesh of 2, 3, or 2 by 2 ranks. Every input
is replicated or sharded at random, evenly or not. It is right if its result, its first input and
its gradients are one process's, to 0.0001 in float64, and so is the generator's state.

Programs in eager and inference mode also write in place. Compiled ones use aot_eager, and have a
backward. In bfloat16 the result alone is compared with float64's: it may be off by four times one
process's error, plus 5% of the largest value or of 1. No program uses implicit_replication().

    make chains CHAINS_FLAGS=4  # one, with its tracebacks, shrunk to the fewest ops that fail
"""
