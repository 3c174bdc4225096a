"""Objects that compiled code makes, changes, takes and returns."""

import abc
import copy
import dataclasses
import functools
import operator
from dataclasses import InitVar, dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import assert_same, check, normal


@dataclass(frozen=True, slots=True, order=True)
class Vec:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y) if isinstance(other, Vec) else NotImplemented

    def __radd__(self, other):
        return Vec(self.x + other, self.y + other)

    def __mul__(self, factor):
        return Vec(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return (self.x**2 + self.y**2) ** 0.5

    def __iter__(self):
        return iter((self.x, self.y))


@dataclass
class Body:
    position: np.ndarray
    mass: float = 1.0
    scale: InitVar[float] = 1.0
    path: list = field(default_factory=list)
    hits: list = field(default_factory=list)
    weight: float = field(init=False)

    def __post_init__(self, scale):
        self.weight = self.mass * scale

    def move(self, by):
        self.position += by
        self.path.append(self.position[0])
        return self


class Shape(abc.ABC):
    sides = 0

    def __init__(self, size):
        self.size = size

    @abc.abstractmethod
    def area(self): ...

    @property
    def size(self):
        return self._size

    @size.setter
    def size(self, value):
        if value < 0:
            raise ValueError("a size cannot be negative")
        self._size = value

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def square(x):
        return x * x

    @functools.cached_property
    def first_area(self):
        return self.area()


class Square(Shape):
    sides = 4

    def area(self):
        return self.square(self.size)


class Frame(Square):
    def __init__(self, size, hole=0.5):
        super().__init__(size)
        self.hole = hole

    def area(self):
        return super().area() - Square.square(self.hole)


class Table:
    __slots__ = ("values",)

    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, k):
        return self.values[k]

    def __setitem__(self, k, value):
        self.values[k] = value

    def __contains__(self, value):
        return np.any(self.values == value)

    def __call__(self, x):
        return self.values @ x

    def __iadd__(self, x):
        self.values = self.values + x
        return self


class Node:
    def __init__(self, value, parent=None):
        self.value, self.parent, self.children = value, parent, []
        if parent is not None:
            parent.children.append(self)

    def total(self):
        return self.value + sum(child.total() for child in self.children)


PROGRAMS = []
program = collector(PROGRAMS)


@program
def frozen_values(x, n):
    v = Vec(x[0], y=x[1])
    for _ in range(n):
        v = v + 0.5 * -v if abs(v) > 0.3 else replace(v, y=v.y + x[2])
    a, b = sum([v, Vec(1.0)])
    return v, a, b, v == Vec(v.x, v.y), v != v, v < Vec(0.1), dataclasses.asdict(v)


@program
def methods_change_self(x, n):
    path = [x[0]]
    body = replace(Body(x.copy(), scale=x[1], path=path), mass=2.0)
    same = body
    for k in range(n):
        body = body.move(x * k)
        if body.position[0] > x[1]:
            same.mass *= x[2]
            same.hits.append(k)
    return body, same is body, len(path), dataclasses.is_dataclass(body)


@program
def inheritance(x, n):
    shapes = [Square(x[0] ** 2), Frame(x[1] ** 2, hole=x[2]), Frame.unit()]
    before = shapes[1].first_area
    for _ in range(n):
        for shape in shapes:
            shape.size += 0.1 * shape.area() ** 2 / shape.sides
    kinds = [isinstance(shape, Frame) for shape in shapes], type(shapes[0]) is Square
    return shapes, before, shapes[1].first_area, kinds


@program
def special_methods(x, n):
    table = Table(x.copy())
    for k in range(n):
        table[k % len(table)] *= 2
        table += 1
    return table, table(x), x[0] in table, bool(table), not Table(x[:0])


@program
def attributes_on_some_paths(x, n):
    state = SimpleNamespace(total=0.0, gone=1)
    for k in range(n):
        state.total += x[0] * getattr(state, "last", 1.0)
        if not hasattr(state, "last") or k == 2:
            setattr(state, "last", x[k % 3])  # noqa: B010
    del state.gone
    return state


@program
def swapped_objects(x, n):
    first, second = Table(x.copy()), Table(-x)
    old, new = first, second
    for k in range(n):
        new.values = np.sin(old.values) + k
        old, new = new, old
    return first, second, old is first


@program
def chosen_at_run_time(x, n):
    bodies = [Body(x * k, mass=x[k] ** 2) for k in range(3)]
    heaviest = max(bodies, key=lambda body: body.mass)
    heaviest.mass += 1.0
    for k in range(n):
        bodies[int(abs(x[0]) * 10 + k) % 3].position += x
    found = None
    for body in bodies:
        if body.position[0] > x[1] and body is not heaviest:
            found = body
    if found is not None:
        found.weight = -x[0]
    return bodies, heaviest is bodies[0]


@program
def sorted_by_an_attribute(x, n):
    bodies = [Body(x * k, mass=x[k % 3]) for k in range(4)]
    ranked = sorted(bodies, key=operator.attrgetter("mass"), reverse=n > 2)
    ranked[0].weight += 1
    ranked.sort(key=lambda body: body.position[0])
    bodies[1].__dict__.update(mass=-x[0])
    return bodies, [body.weight for body in ranked]


@program
def a_list_of_existing_objects_shrinks(x, n):
    bodies = [Body(x * k, mass=k + x[0] ** 2) for k in range(4)]
    heavy = list(bodies)
    for _ in range(n):
        for body in heavy:
            body.mass *= 0.7
            body.position += body is not heavy[0]
        heavy = [body for body in heavy if body.mass > 0.6]
    return bodies, heavy


@program
def new_objects_replace_changed_ones(x, n):
    first, second = Table(x.copy()), Table(-x)
    (first if x[0] > 0 else second)[0] = 5.0
    best = Table(x.copy())
    for k in range(n):
        trial = copy.deepcopy(best)
        trial[k % 3] += np.sin(k + x[0])
        if trial(x) < best(x):
            best = trial
        best.values *= 0.9
    return first, second, best


def a_queue_of_events(x, n):
    queue, times = [Vec(x[0] ** 2), Vec(0.5, 1.0), Vec(x[1] ** 2, 2.0)], [x[0], x[1], x[2]]
    for k in range(n):
        queue.remove(first := min(queue))
        queue.append(first + Vec(x[2] ** 2))
        times.append(times.pop(times.index(max(times)) - 3 * (k % 2)) - 1)
    return queue, times


@program
def classes_chosen_at_run_time(x, n):
    square, frame = Square(x[0] ** 2), Frame(x[1] ** 2)
    shape = square if n > 2 else frame
    shape.size += 1
    return shape.area(), isinstance(shape, Frame), square, frame


@program
def objects_in_a_growing_list(x, n):
    path = [Vec(x[0], x[1])]
    while len(path) <= n:
        path.append(path[-1] * x[2] + Vec(x[0], x[1]))
    return path, sum(abs(v) for v in path)


@program
def a_long_list_is_changed(x, n):
    tables = [Table(x * k) for k in range(18)]
    for table in tables:
        table.values[0] += n
    return sum(table(x) for table in tables)


@program
def cycles_and_copies(x, n):
    root = Node(x[0])
    leaf = Node(x[2], Node(x[1], root))
    twin, shallow = copy.deepcopy(root), copy.copy(root)
    for _ in range(n):
        leaf.parent.parent.value *= leaf.value
        leaf.value += 1
    return root.total(), twin.total(), shallow.total(), twin.children[0].parent is twin


@pytest.mark.parametrize("function", PROGRAMS)
def test_objects_behave_as_in_python(function):
    agrees(function, *((normal(3, seed=n), n) for n in (0, 1, 4, 5)))


@pytest.mark.slow
def test_a_list_is_searched_at_run_time():
    agrees(a_queue_of_events, *((normal(3, seed=n), n) for n in (0, 1, 4)))


def test_errors_of_objects_are_raised_on_their_paths():
    def function(x, n):
        square, v = Square(x), Vec(x)
        if n == 1:
            v.x = 2.0
        if n == 2:
            Table(x).other = 1
        return square.missing if n == 3 else square.size

    agrees(function, (-1.0, 0), *((1.0, n) for n in range(4)))


class Oscillator:
    def __init__(self, stiffness):
        self.stiffness, self.steps, self.name = stiffness, 3, "spring"
        self.body, self.velocity, self.time = Body(np.array([1.0, 0.5])), np.zeros(2), 0.0
        self.force = np.sin

    def run(self, dt):
        for _ in range(self.steps):
            self.velocity = self.velocity - dt * self.stiffness * self.force(self.body.position)
            self.body.move(dt * self.velocity)
            self.time += dt
        assert self.time < 1
        self.last = Vec(self.time)
        return np.sum(self.body.position**2)

    compiled_run = lg.jit(run)


def state_of(oscillator):
    return {name: x for name, x in vars(oscillator).items() if name != "force"}


def test_a_compiled_method_changes_the_callers_object_unless_it_fails():
    ours, theirs = Oscillator(2.0), Oscillator(2.0)
    body, position, path = ours.body, ours.body.position, ours.body.path
    for _ in range(3):
        assert_same(ours.compiled_run(0.1), theirs.run(0.1))
        assert_same(state_of(ours), state_of(theirs))
    assert ours.body is body
    assert body.position is position
    assert body.path is path
    with pytest.raises(AssertionError):
        ours.compiled_run(0.1)
    assert_same(state_of(ours), state_of(theirs))


def test_a_list_that_is_only_appended_to_can_have_any_length(caplog):
    def record(body, x):
        for k in range(2):
            body.path.append(x + k)

    def record_and_count(body, other, x):
        body.path.append(x)
        return len(other.path)

    body, compiled = Body(np.ones(1)), lg.jit(record)
    compiled(body, 0.0)
    with caplog.at_level("INFO", "loopgrad"):
        compiled(body, 2.0)
    assert (body.path, caplog.records) == ([0, 1, 2, 3], [])
    agrees(record_and_count, (body, Body(np.ones(1)), 1.0), (body, replace(body), 1.0))


def test_a_class_can_count_its_instances():
    class Counted:
        made = 0

        def __init__(self):
            self.number = self.made
            Counted.made += 1

    def function(n):
        return sum(Counted().number for _ in range(n))

    assert [lg.jit(function)(3), lg.grad(lambda x: x * function(2))(1.0), Counted.made] == [3, 7, 5]


def test_an_object_that_is_a_key_is_changed_too():
    def function(counts, other):
        for table, count in counts.items():
            table.values = table.values * count
            total = len(table) + table[0]
        return total + other[0]

    key = Table(np.ones(2))
    compiled = lg.jit(function)
    assert compiled({key: 2}, Table(np.ones(2))) == 5
    assert compiled({key: 2}, key) == 10


def test_results_keep_their_identity():
    @lg.jit
    def adopt(parent, x):
        child = Node(x, parent)
        return child, child, parent

    parent = Node(1.0)
    child, again, same = adopt(parent, 2.0)
    assert child is again is parent.children[0]
    assert child.parent is same is parent


def test_objects_that_become_the_same_are_compiled_again():
    def transfer(giver, taker):
        giver.mass -= 1.0
        taker.mass *= 2.0
        return giver.mass

    one = Body(np.ones(1), 3.0)
    agrees(transfer, (one, copy.deepcopy(one)), (one, one))


def test_a_function_can_take_an_object_and_return_a_new_one():
    def settle(v, table, n):
        for _ in range(n):
            v, table = v * 0.5 + 1.0 * v, Table(table.values * v.x)
        return v, table

    agrees(settle, *((Vec(1.0, 2.0), Table(normal(2)), n) for n in (0, 3)))


def test_a_computed_attribute_sees_assignments():
    class Doubled:
        def __init__(self):
            self.value = 1.0

        def __getattr__(self, name):
            if name != "twice":
                raise AttributeError(name)
            return 2 * self.value

    def function(owner, x):
        before = owner.twice
        owner.value = x
        return before, owner.twice

    check(function, Doubled(), 3.0)


def loss(oscillator, dt=0.1):
    return oscillator.run(dt)


def slope(name, step=1e-6):
    def moved(by):
        oscillator = Oscillator(2.0 + by * (name == "stiffness"))
        oscillator.body.position[0] += by * (name == "position")
        return loss(oscillator, 0.1 + by * (name == "dt"))

    return pytest.approx((moved(step) - moved(-step)) / (2 * step), rel=1e-6)


@pytest.mark.parametrize("memory", [None, "4KiB"])
def test_the_gradient_by_an_object_is_an_object(memory):
    oscillator = Oscillator(2.0)
    gradient = lg.grad(loss, memory=memory)(oscillator)
    assert (type(gradient), type(gradient.body)) == (Oscillator, Body)
    assert gradient.stiffness == slope("stiffness")
    assert gradient.body.position[0] == slope("position")
    assert (gradient.steps, gradient.name) == (None, "spring")
    assert_same(state_of(oscillator), state_of(Oscillator(2.0)))


def test_a_derivative_gets_copies_of_other_objects():
    oscillator = Oscillator(2.0)
    assert lg.grad(loss, 1)(oscillator, 0.1) == slope("dt")
    assert lg.grad(oscillator.run)(0.1) == slope("dt")
    _, after = lg.grad(lambda dt, it: (it.run(dt), it), has_aux=True)(0.1, oscillator)
    assert after.time == pytest.approx(0.3)
    assert_same(state_of(oscillator), state_of(Oscillator(2.0)))


@pytest.mark.parametrize("memory", [None, "4KiB"])
def test_a_gradient_changes_an_object_that_is_not_an_argument(memory):
    ours, theirs = Oscillator(0.0), Oscillator(0.0)

    def loss_of(model):
        def function(stiffness):
            model.stiffness, model.time = stiffness, 0.0
            model.trace = Table(np.ones(3) * stiffness)
            model.middle, model.same = model.trace.values[1:], model.body
            return model.run(0.1)

        return function

    gradient = lg.grad(loss_of(ours), memory=memory)
    assert gradient(2.0) == slope("stiffness")
    gradient(3.0)
    for stiffness in (2.0, 3.0):
        loss_of(theirs)(stiffness)
    assert_same(state_of(ours), state_of(theirs), strict=False)
    assert ours.same is ours.body
    assert np.shares_memory(ours.middle, ours.trace.values)


def energy(v):
    return abs(v * v.x)


def test_the_other_transformations_take_objects():
    v = Vec(3.0, 4.0)
    assert_same(lg.jvp(lambda u: u * u.x, (v,), (Vec(1.0),))[1], Vec(6.0, 4.0), strict=False)
    assert_same(lg.vjp(lambda u: u * u.x, v)[1](Vec(1.0, 1.0)), (Vec(10.0, 3.0),), strict=False)
    assert lg.hessian(energy)(v).y.y == pytest.approx(27 / 125)
    batch = Vec(np.array([3.0, 6.0]), 4.0)
    found = lg.vmap(lg.grad(energy))(batch)
    np.testing.assert_allclose(found.y, 4 * batch.x / abs(batch))
    assert_same(lg.vmap(abs, (Vec(0, None),))(batch), abs(batch))
    assert lg.taylor(energy, v, 1, Vec(0.0, 1.0))[1] == pytest.approx(12 / 5)
    lg.check_grad(energy, v)


def test_an_objects_random_generator_under_a_gradient():
    def noisy(x, model):
        return x * model.rng.normal() * model.scale

    def reseeded(x):
        model.rng = np.random.default_rng(1)
        return noisy(x, model)

    model, draws = SimpleNamespace(rng=None, scale=1.0), np.random.default_rng(1).normal(size=2)
    assert lg.grad(reseeded)(1.0) == draws[0]
    assert vars(lg.grad(noisy, 1)(1.0, model)) == {"rng": None, "scale": draws[1]}


def test_stop_gradient_reaches_what_was_assigned_to_an_argument():
    def function(x, table):
        table.values = table.values * x
        return np.sum(lg.stop_gradient(table).values) * x

    assert lg.grad(function)(2.0, Table(np.ones(3))) == 6


SHARED = Table(np.ones(2))


def test_what_cannot_be_changed_is_refused():
    def of_class(x):
        Square.corners = x  # here

    def of_array(x):
        np.ones(2).shape = (2, 1)  # here

    def elementwise(x):
        return np.ones(2) * Vec(x)  # here

    def through_dict(x):
        vars(Node(x))["value"] = 1  # here

    def of_global(x):
        SHARED.values = SHARED.values * x
        return x

    refused(of_class, 1.0, match="cannot assign")
    refused(of_array, 1.0, match="cannot assign")
    refused(elementwise, 1.0, match="NumPy would make an array")
    refused(through_dict, 1.0, match="__dict__")
    with pytest.raises(lg.CompileError, match="an object from outside"):
        lg.vmap(of_global)(np.ones(2))


def test_an_artifact_refuses_objects_at_its_boundary(tmp_path):
    def of_global(x):
        SHARED.values = SHARED.values * x

    for function in (of_global, lambda x: Vec(x)):
        with pytest.raises(lg.Error, match="cannot return or change an object"):
            lg.jit(function).export(tmp_path / "a.lg", 1.0)
