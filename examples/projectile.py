"""Find the angle that throws a ball farthest through air, from the slope of a simulation.

The simulation ends when the ball lands, so the derivative passes through a `while`.
"""

import numpy as np

import loopgrad as lg


def distance(angle, speed, drag):
    step = 1e-3
    position = np.array([0.0, 1.5])
    velocity = speed * np.array([np.cos(angle), np.sin(angle)])
    while position[1] > 0:
        gravity = np.array([0.0, -9.81])
        velocity = velocity + step * (gravity - drag * np.linalg.norm(velocity) * velocity)
        position = position + step * velocity
    return position[0] - position[1] * velocity[0] / velocity[1]


slope = lg.grad(distance)


def best_angle(speed, drag):
    low, high = 0.0, np.pi / 2
    while high - low > 1e-6:
        angle = (low + high) / 2
        if slope(angle, speed, drag) > 0:
            low = angle
        else:
            high = angle
    return low


if __name__ == "__main__":
    for drag in (0.0, 0.01, 0.05):
        angle = best_angle(30.0, drag)
        print(f"drag {drag:.2f}: {distance(angle, 30.0, drag):.1f} m at {np.degrees(angle):.1f}°")
