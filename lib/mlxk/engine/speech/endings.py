"""Compares where the decoded sound ends with where its file says that it does."""

from mlxk.engine.speech.audio_source import AudioSource
from mlxk.engine.speech.framing import stated_size
from mlxk.engine.speech.packets import SLACK, PacketReader

_OR_A_HOLE = ", or a part of it is missing"


def bad_ending(source: AudioSource, packets: PacketReader, seconds: float, stated: float) -> str:
    """Say how the sound and the file differ in where they end, if they do."""
    source.read_rest()
    if excess := source.excess_bytes():
        return (
            f"only the {seconds:.1f} s that its header states were read, and not the "
            f"{excess} bytes after them; the header is wrong, or several files were joined"
        )
    if source.is_overlong():
        return "it goes on past its own end; if files were joined, later ones may be garbled"
    if packets.reached < stated - SLACK:
        return f"it is cut off after {seconds:.1f} s of {stated:.1f} s{_OR_A_HOLE}"
    stated_end = min(stated_size(source.head), source.untagged_size)
    if source.is_cut_off() or packets.stops_before(stated_end):
        return f"it is cut off after {seconds:.1f} s{_OR_A_HOLE}"
    if unread := packets.unread_bytes(source.untagged_size):
        cause = "a download did not finish, or files were joined"
        if packets.lost:  # After damage, the positions of packets are no longer exact.
            return f"{unread} of its bytes gave no sound; it is damaged, or {cause}"
        return f"the {unread} bytes after its first {seconds:.1f} s gave no sound; perhaps {cause}"
    if not packets.lost and (missing := packets.seconds_short_of(source.last_granule())) > SLACK:
        return f"it is damaged near its end, where {missing:.1f} s of sound are missing"
    return ""
