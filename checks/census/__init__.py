"""Runs torch's ops on DTensors and on plain tensors, and compares. See docs/results.md.

Each op gets a seeded sample of OpInfo's calls, in float64 and int64 where it takes them. The
foreach databases, every optimizer in each of its variants, and indexing are sampled too.

- Uses: the call itself, its operator, in place, out=, backward, a write to a view that it returns,
  and a write to that view's base.
- Arguments: OpInfo's own; cut to even sizes; one of them shorter, broadcast or a Python number;
  and a second call with another scalar or dtype, which a cache could take for the first.
- Placements: Replicate, Shard on each dimension, and Partial under sum, avg and max with unequal
  summands. They go on all arguments alike, on one alone, or mixed. OpInfo's sizes give even,
  uneven and empty shards.
- Meshes: two ranks, and a smaller sample on 2 by 2.

It does not see compiled code, inference mode or three ranks. Ops that take no tensor, sparse
tensors (and so SparseAdam) and CUDA-only ops have no cases, and exclusions.py names what is not
compared. Both sides of a case get the same seed, and must leave the generator in the same state.
Causal attention runs without dropout, and fractional pooling is given its random samples, since
DTensor would refuse them otherwise.

A record has a line for each op and number of mesh dimensions, and a character for each case:

- A digit or small letter counts the collectives of a right case. The values, shapes and dtypes of
  its results, gradients and arguments are those of plain tensors, every rank agrees on the
  placements, and each local tensor has the shape that they imply. One more collective counts as
  worse. A wait in the store, as for item(), is no collective.
- V: it reads a gathered view after a write to its base, and every rank raises.
- S: it is right with dtensor_replicate_fallback, and refused without.
- R: every rank raises.
- H: only some ranks raise, their numbers of collectives differ, one crashes, or one computes for
  5 s.
- W: there is no error, and it is not right.

A record's first line names its release, and a digest of the files as the series leaves them.
Rewording, reordering or splitting patches keeps the digest. Once it differs, `make census` and
`make test` fail until the whole census is recorded again: --record with --only or --every keeps
the old digest. The command prints the path of a log with each case's arguments, placements and
reason, and resumes an interrupted run from it.

    make census CENSUS_FLAGS="--only 'linalg.*' topk"
    make census CENSUS_FLAGS="--stock --against patched"  # lists what the patches mend
    make census CENSUS_FLAGS="--seed 1"                   # other cases; fails on wrong or hung
"""
