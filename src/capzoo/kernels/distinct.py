"""Beams and images often say the same word at the same step."""

from collections.abc import Callable

from torch import Tensor


def once_for_each_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """`function(words)`, for one that treats each of the words (n,) alone and draws no random numbers."""
    if words.device.type != "cpu":  # finding the distinct words would stall an accelerator's queue
        return function(words)
    distinct, places = words.unique(return_inverse=True)
    return function(distinct).index_select(0, places)
