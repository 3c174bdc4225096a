"""Names such as `__x` in a class are mangled, as in Python."""

import numpy as np
import pytest

import loopgrad as lg

_Spring__offset, __offset = 0.5, 100.0


def _keywords(**given):
    return given["__plain"]


class _Spring:
    __count = 3

    def __init__(self, stiffness):
        self.__stiffness = stiffness
        setattr(self, "__stiffness", -1.0)

    def __energy(self, __x, *, __scale=0.5):
        return __scale * self.__stiffness * __x**2

    def attributes(self, x):
        return self.__energy(x) + self.__energy(x, _Spring__scale=2.0) + __offset

    def nested(self, x):
        __total = 0.0

        def __add(__term):
            nonlocal __total
            __total = __total + __term

        for __k in range(self.__count):
            __add((lambda: self.__stiffness * x * __k)())
        return _Spring__total + _keywords(__plain=x) + len(self.__class__.__name__)  # noqa: F821

    def closure(self):
        return lambda x: sum(self.__stiffness * x for __k in range(2))

    class Inner:
        __count = 7

        def scaled(self, x):
            return self.__count * x


class Stiffer(_Spring):
    def __init__(self):
        super().__init__(2.0)
        self.__stiffness = 9.0

    def both(self, x):
        return self.__stiffness * x + self.attributes(x)


@pytest.mark.parametrize(
    "function",
    [Stiffer().both, _Spring(3.0).nested, _Spring(4.0).closure(), _Spring.Inner().scaled],
)
def test_private_names(function):
    np.testing.assert_allclose(lg.jit(function)(1.5), function(1.5))


def test_a_change_to_a_private_attribute_is_seen():
    spring = _Spring(2.0)
    slope = lg.grad(spring.attributes)
    assert slope(1.0) == 10
    spring._Spring__stiffness = 4.0
    assert slope(1.0) == 20
