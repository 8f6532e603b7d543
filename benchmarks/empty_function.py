"""The stock recipe's trial, which only reports a number, as a `function` arm."""


def train(lr: float) -> float:
    return lr
