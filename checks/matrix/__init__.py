"""examples/train.py under each kind of parallelism and in each mode. See docs/results.md.

Each cell trains 20 steps on 2 gloo ranks, or 4 for fsdp+tp, and gives the collectives of a step,
counted at the process groups. It is right if:

- every loss is the single process's, and so are the weights and gradients of the first three
  steps and of the last, to a relative 0.001;
- Dynamo's counters show graphs and a compiled backward, and no recompilation after the third step;
- it has no graph break, except under FSDP2, whose hooks upstream keeps eager;
- it takes no more collectives than eager, which for DDP is the C++ reducer. Otherwise the cell
  gives their number alone.

The least that an eager step of the two layers can take, which test_matrix.py asserts, is:

- tp, 11: forward has 2 a layer, 1 for the embedding and 1 for the head. Backward has 2 a layer
  and 1 for the head.
- sp, 22: forward has 4 a layer, 1 for the embedding and 2 for the head. Backward has 4 a layer
  and 1 each for those two. The optimizer has 1, for the norms' Partial gradients.

    make matrix MATRIX_FLAGS="--kinds sp --modes inductor --patched"  # a part
"""
