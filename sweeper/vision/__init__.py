"""The trainer for image classifiers. Its top-level modules import torch only when they must."""
