import jax
import numpy as np
import pytest
from scipy import stats

from bayes_collab.samplers.keys import key_of, philox


@pytest.mark.parametrize(
    ("key", "counter", "wanted"),
    [
        ("0 0", "0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 2, "ffffffff " * 4, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "a4093822 299f31d0",
            "243f6a88 85a308d3 13198a2e 03707344",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_known_answers_of_random123(key, counter, wanted):
    key, counter, wanted = (
        np.array([int(word, 16) for word in text.split()], np.uint32)
        for text in (key, counter, wanted)
    )
    assert philox(key, counter).tolist() == wanted.tolist()


def test_a_tree_of_keys_gives_independent_uniform_numbers():
    @jax.jit
    def leaves(seed):
        children = jax.random.split(key_of(seed), 200)
        grandchildren = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))
        keys = grandchildren(children, np.arange(200))
        uniform = jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (5,))))(keys)
        return jax.random.key_data(keys), uniform

    keys, uniform = map(np.asarray, leaves(np.zeros(2, np.uint32)))
    assert len(np.unique(keys.reshape(-1, 2), axis=0)) == 200 * 200
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    for axis in range(3):
        neighbours = np.roll(uniform, 1, axis)
        assert abs(np.corrcoef(uniform.ravel(), neighbours.ravel())[0, 1]) < 4 / uniform.size**0.5
