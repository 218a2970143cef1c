"""Metropolis moves. Each leaves its target invariant and works in the cloud's own units."""

from pacbayes_pymc.engines.smc.moves.autoregressive import Autoregressive
from pacbayes_pymc.engines.smc.moves.dilation import Dilation
from pacbayes_pymc.engines.smc.moves.hamiltonian import Hamiltonian
from pacbayes_pymc.engines.smc.moves.lattice import Lattice
from pacbayes_pymc.engines.smc.moves.protocol import Move
from pacbayes_pymc.engines.smc.moves.stride import Stride

# The kinds of move that a pilot asks by default, in the order of a sweep.
MOVES: tuple[type[Move], ...] = (Autoregressive, Dilation, Hamiltonian, Lattice, Stride)

__all__ = ["MOVES", "Autoregressive", "Dilation", "Hamiltonian", "Lattice", "Move", "Stride"]
