"""The tests run the peers as the benchmarks do."""

from benchmarks.peers import PEERS, ROOT, copy_original, peer_environment, run_peer

__all__ = ["PEERS", "ROOT", "copy_original", "peer_environment", "run_peer"]
