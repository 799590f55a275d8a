"""Bad arguments fail before a study is compiled, with the name, the value and the remedy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from objectives import nesterov

import nonconvex_jax as ncj

RNG = np.random.default_rng(0)


def study(objective=nesterov, method=None, **changes):
    return ncj.run_study(objective, method, **{"starts": ncj.normal((2,)), "num_starts": 10} | changes)


def given(points):
    return study(starts=points, num_starts=None)


CASES = {
    r"objective returns shape \(2,\); return one scalar": lambda: study(lambda w: w**2),
    "objective returns int32": lambda: study(jnp.argmax),
    "objective cannot be traced": lambda: study(lambda w: w[0] if w[1] > 0 else w[1]),
    r"index 2 on an axis of size 2\) with parameters of shape \(2,\)": lambda: study(jax.jit(lambda w: w[2])),
    "index -3 on an axis of size 2": lambda: study(lambda w: w[-3] * w[-2]),
    "Given starts are stacked on a leading axis": lambda: given(np.array([0.3, 0.4])),
    "starts gives another point each time": lambda: study(starts=lambda key: RNG.normal(size=2)),
    "draw from the key with jax.random": lambda: study(
        lambda w: w[0] * w[1], starts=lambda key: (jax.random.normal(key), RNG.normal())
    ),
    "unexpected keyword argument 'keep'": lambda: ncj.restart(nesterov, [0, 0], keep="summary"),
    "objective returns a tuple.*pass has_aux=True": lambda: study(lambda w: (w[0], w[1])),
    "has_aux is True, but objective does not return a pair": lambda: study(has_aux=True),
    "has_aux is 'yes'": lambda: study(has_aux="yes"),
    "aux holds 'done'": lambda: study(lambda w: (w[0], {"state": "done"}), has_aux=True),
    "aux holds a key": lambda: study(lambda w: (w[0], jax.random.key(0)), has_aux=True),
    r"vector has shapes \[\(3,\)\].*shaped like params": lambda: ncj.hvp(nesterov, [0, 0], [1, 2, 3]),
    "vector has shapes .*'a'": lambda: ncj.hvp(nesterov, [0, 0], {"a": [1, 2]}),
    "objective is 3; pass a function": lambda: study(3),
    "step_size is -0.1; pass a finite number above zero": lambda: ncj.gd(-0.1),
    "step_size is nan": lambda: ncj.perturbed_gd(float("nan")),
    "step_size is '0.1'": lambda: ncj.gd("0.1"),
    "method is the function adam": lambda: study(method=optax.adam),
    "method is a list; pass one method, or use compare": lambda: study(method=[ncj.gd(), ncj.gd(0.1)]),
    r"methods is \[gd\(\), gd\(step_size=0.1\)\]": lambda: ncj.compare(nesterov, [ncj.gd(), ncj.gd(0.1)]),
    "num_starts is 0; pass a whole number": lambda: study(num_starts=0),
    "num_starts is 2.5": lambda: study(num_starts=2.5),
    "num_starts is missing": lambda: study(num_starts=None),
    "num_starts is 10, but starts holds 3": lambda: study(starts=np.ones((3, 2))),
    "starts is missing": lambda: study(starts=None),
    "starts is ragged": lambda: given([[1, 2], [3]]),
    "starts has leaves of shapes": lambda: given({"a": np.ones(3), "b": np.ones(4)}),
    "starts is a list of separate points": lambda: given([np.ones(2), np.ones(2)]),
    "starts holds nan in point 1": lambda: given([[1, 2], [3, np.nan]]),
    "starts holds inf in point 0, as float32": lambda: given([[1e300, 2], [3, 4]]),
    "starts holds no points": lambda: given(np.ones((0, 2))),
    "objective returns complex64": lambda: given(np.ones((3, 2), complex)),
    "starts is float16": lambda: given(np.ones((3, 2), np.float16)),
    "params holds 'a'": lambda: ncj.classify(nesterov, {"name": "a"}),
    "params holds inf": lambda: ncj.minimize(nesterov, [np.inf, 0]),
    "grad_tol is -1": lambda: study(grad_tol=-1),
    "max_steps is -1": lambda: study(max_steps=-1),
    "length_scale is 0": lambda: ncj.classify(nesterov, [0, 0], length_scale=0),
    'backend is \'fast\'; pass "auto", "native", "lanes" or "vmap"': lambda: study(backend="fast"),
    "backend is None": lambda: ncj.classify(nesterov, [0, 0], backend=None),
    "records need": lambda: study(num_starts=10**13),
    "checkpoint is 'no/such'": lambda: study(checkpoint="no/such"),
    "has no gradient in JAX": lambda: study(lambda w: jax.lax.while_loop(lambda x: x < 9, jnp.exp, w @ w)),
    r"methods\['last'\]: step_size is a schedule that returns": lambda: ncj.compare(
        nesterov, {"first": ncj.gd(), "last": ncj.gd(lambda k: jnp.ones(2))}, starts=np.ones((3, 2))
    ),
    "score returns": lambda: ncj.rare_rate(
        nesterov, starts=ncj.normal((2,)), score=lambda end: end.params, threshold=0
    ),
    "key is 'seed'": lambda: study(key="seed"),
    "args is of type ndarray; pass a tuple": lambda: study(args=np.ones(2)),
    "space holds 'sphere'": lambda: study(space="sphere"),
    "a parameter has shape": lambda: study(space=ncj.Sphere(axis=1)),
    "scale is -1": lambda: ncj.normal((2,), scale=-1),
    "does not fit the shapes": lambda: ncj.normal((2,), mean=[1, 2, 3]),
    "low is 1 and high is 0": lambda: ncj.uniform((2,), 1, 0),
    "a size in like is 0": lambda: ncj.ball((0,), 1),
}


@pytest.mark.parametrize("message", CASES)
def test_refused_at_once(message, compilations):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        CASES[message]()
    assert "\n" not in str(caught.value)
    assert not any(name in ("jit(_draw)", "jit(_fly)", "jit(_work)", "jit(_screen)") for name in compilations)
