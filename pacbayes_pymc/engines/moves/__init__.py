"""Metropolis moves. Each leaves its target invariant and works in the cloud's own units."""

from pacbayes_pymc.engines.moves.autoregressive import Autoregressive
from pacbayes_pymc.engines.moves.dilation import Dilation
from pacbayes_pymc.engines.moves.hamiltonian import Hamiltonian
from pacbayes_pymc.engines.moves.lattice import Lattice
from pacbayes_pymc.engines.moves.protocol import Move
from pacbayes_pymc.engines.moves.stride import Stride

# The kinds of move that a pilot asks by default, in the order of a sweep.
MOVES: tuple[type[Move], ...] = (Autoregressive, Dilation, Hamiltonian, Lattice, Stride)

__all__ = ["MOVES", "Autoregressive", "Dilation", "Hamiltonian", "Lattice", "Move", "Stride"]
