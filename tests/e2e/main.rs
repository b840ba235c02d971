//! End to end: the built binaries, a real socket and the pinned OMP. Only the model is scripted.

mod turn;
