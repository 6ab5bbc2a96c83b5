"""Sequences of unequal length. A recurrent layer takes their `lengths`, so there is nothing to pack."""

from brim._generated.functional import pad_sequence as pad_sequence
