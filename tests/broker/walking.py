"""Takes a seeded random walk over the steps of a state machine.

Hypothesis turns most rules off in each example and repeats its examples with small changes. In the
same time, an even walk far more often gets several features to meet. It cannot shrink a failure.
"""

from random import Random


def step(weight, **choices):
    """Marks a method. Each argument comes from a sequence, or from a function of a `Random`."""

    def mark(method):
        method.weight, method.choices = weight, choices
        return method

    return mark


def draw(random, choices):
    return {
        name: choice(random) if callable(choice) else random.choice(choice)
        for name, choice in choices.items()
    }


def walk(machine, seed, length):
    """Calls `start` first, `check` after each step, and `finish` last."""
    random, trail = Random(seed), []
    members = (each for cls in reversed(type(machine).__mro__) for each in vars(cls).values())
    steps = [method for method in members if hasattr(method, "weight")]
    chosen = random.choices(steps, [method.weight for method in steps], k=length)
    try:
        for method in [type(machine).start, *chosen]:
            arguments = draw(random, method.choices)
            trail.append(f"{method.__name__}(**{arguments})")
            method(machine, **arguments)
            machine.check()
        trail.append("finish()")
        machine.finish()
    except Exception as error:
        error.add_note("\n".join([f"The walk with seed {seed}:", *trail]))
        raise
