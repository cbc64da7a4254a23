"""What the census does not compare, and why."""

from fnmatch import fnmatchcase

# Shapes, dtypes and hangs are still checked.
VALUES_NOT_COMPARED = {
    "random: a shard draws other numbers than the whole tensor": """
        bernoulli cauchy exponential geometric log_normal multinomial normal normal.* uniform
        rand_like randn_like randint_like nn.functional.*dropout* nn.functional.rrelu
        nn.functional.fractional_max_pool* svd_lowrank pca_lowrank
    """,
    "uninitialised memory": "empty_like new_empty new_empty_strided",
}


def compares_values(name):
    patterns = " ".join(VALUES_NOT_COMPARED.values()).split()
    return not any(fnmatchcase(name, pattern) for pattern in patterns)
