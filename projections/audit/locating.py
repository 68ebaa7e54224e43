"""Telling from a few numbers which one or two of a thread's records changed.

Each record adds its hash, times powers of its seq, to four sums in a prime field. The differences
between two such lists are the syndromes of a Reed-Solomon code, which give away up to two places.
They only point: a cryptographic digest decides whether anything changed.
"""

from collections.abc import Sequence

PRIME = 2**31 - 1
Sums = tuple[int, int, int, int]


def with_record(sums: Sums, seq: int, record_hash: int) -> Sums:
    first = record_hash * seq
    return (sums[0] + record_hash, sums[1] + first, sums[2] + first * seq, sums[3] + first * seq * seq)


def changed_seqs(before: Sequence[int], after: Sequence[int], span: range) -> list[int]:
    """The seqs within `span` that changed, or none if more than two did."""
    s0, s1, s2, s3 = ((new - old) % PRIME for old, new in zip(before, after, strict=True))
    if determinant := (s1 * s1 - s0 * s2) % PRIME:
        # The two seqs are the roots of x² - total·x + product.
        inverse = pow(determinant, -1, PRIME)
        total, product = (s1 * s2 - s0 * s3) * inverse, (s2 * s2 - s1 * s3) * inverse
        discriminant = (total * total - 4 * product) % PRIME
        root = pow(discriminant, (PRIME + 1) // 4, PRIME)
        if root * root % PRIME != discriminant:
            return []
        residues = {(total + sign * root) * pow(2, -1, PRIME) for sign in (1, -1)}
    elif s0 and (s2 * s2 - s1 * s3) % PRIME == 0:
        residues = {s1 * pow(s0, -1, PRIME)}
    else:
        return []
    seqs = sorted(span.start + (residue - span.start) % PRIME for residue in residues)
    return seqs if all(seq in span for seq in seqs) else []
