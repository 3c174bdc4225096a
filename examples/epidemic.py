"""Fit the contact rate and the travel rate of a stochastic epidemic in three towns.

The simulator is written with classes, as it would be for NumPy alone. Its noise comes from a seeded
generator, so each run is a smooth function of the rates, and has an exact gradient.
"""

from dataclasses import dataclass, field, replace

import numpy as np

import loopgrad as lg


@dataclass(frozen=True)
class Rates:
    contact: float
    travel: float
    recovery: float = 0.1


@dataclass
class Town:
    people: float
    infected: float = 0.0
    recovered: float = 0.0
    cases: list = field(default_factory=list)

    @property
    def prevalence(self):
        return self.infected / self.people

    def advance(self, rates, elsewhere, rng):
        exposure = (1 - rates.travel) * self.prevalence + rates.travel * elsewhere
        susceptible = self.people - self.infected - self.recovered
        new = rates.contact * exposure * susceptible * np.exp(rng.normal(0, 0.1))
        healed = rates.recovery * self.infected
        self.infected += new - healed
        self.recovered += healed
        self.cases.append(new)


class Region:
    def __init__(self, rates, seed):
        self.rates, self.rng = rates, np.random.default_rng(seed)
        self.towns = [Town(50_000.0, infected=20.0), Town(20_000.0), Town(5_000.0)]

    def run(self, days):
        for _ in range(days):
            average = sum(town.prevalence for town in self.towns) / len(self.towns)
            for town in self.towns:
                town.advance(self.rates, average, self.rng)
        return np.array([np.array(town.cases) for town in self.towns])


@lg.value_and_grad
def misfit(rates, observed, seeds=8):
    """The mean square error of the logarithm of the daily cases, over several runs."""
    total = 0.0
    for seed in range(seeds):
        cases = Region(rates, seed).run(observed.shape[1])
        total += np.mean(np.log(cases / observed) ** 2)
    return total / seeds


def fit(truth, days=40):
    observed = Region(truth, seed=100).run(days)
    rates = Rates(contact=0.2, travel=0.2)
    for _ in range(300):
        _, slope = misfit(rates, observed)  # The gradient is a Rates too.
        contact = rates.contact * np.exp(-0.015 * rates.contact * slope.contact)
        travel = rates.travel * np.exp(-0.3 * rates.travel * slope.travel)
        rates = replace(rates, contact=contact, travel=travel)
    return rates


if __name__ == "__main__":
    found = fit(Rates(contact=0.3, travel=0.05))
    print(
        f"the rates are 0.3 and 0.05, and the fit gives {found.contact:.3f} and {found.travel:.3f}"
    )
