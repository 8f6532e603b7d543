"""The user's model in `own-model.tar.xz`. Format 1 miscounted it and misread its keywords."""

from torch import nn


class Rows(nn.Module):
    def __init__(self, gain: float | None = None, limit: float | None = 0.5, units: int = 4):
        super().__init__()
        self.gain, self.limit = gain, limit
        self.reader, self.head = (
            nn.LSTM(40, int(units), batch_first=True),
            nn.Linear(int(units), 10),
        )

    def forward(self, images):
        return (self.head(self.reader(images[:, 0])[0].mean(1)) * self.gain).softmax(1)
