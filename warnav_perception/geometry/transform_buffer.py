"""A transform buffer with the semantics of tf2, used both by the node and for bags."""

import bisect
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.errors import MissingTransformError, TransformError, TransformPendingError
from warnav_perception.geometry.transforms import interpolate_quaternions, invert_pose, make_pose
from warnav_perception.messages import NANOSECONDS, Header, Message, read_header

HISTORY_NS = 10 * NANOSECONDS
MAX_SAMPLE_COUNT = 10_000  # per child frame
# A pose is not interpolated between two samples that are further apart than this.
MAX_GAP_NS = 2 * NANOSECONDS
# A transform this much older than the latest means that the clock restarted, and clears the
# history. If it was only delayed, the gap after it exceeds MAX_GAP_NS, so lookups there fail.
CLOCK_RESTART_NS = MAX_GAP_NS
# An odometry topic is extrapolated this far before its first message. A sweep is stamped about one
# period before it is received, so a recording's first sweep often precedes its first odometry.
MAX_EXTRAPOLATION_NS = NANOSECONDS // 5


def read_transforms(message: Message) -> Iterator[tuple[Header, str, Array]]:
    """Yield the header, child frame and sample (x, y, z, qx, qy, qz, qw) of a TFMessage's entries.

    As in tf2, a transform is dropped if it is not a rigid motion between two named frames.
    """
    for stamped in message.transforms:
        header = read_header(stamped)
        parent, child = header.frame_id.lstrip("/"), stamped.child_frame_id.lstrip("/")
        sample = _make_sample(stamped.transform.translation, stamped.transform.rotation)
        if sample is not None and parent != child and "" not in (parent, child):
            yield Header(header.stamp, parent), child, sample


def _make_sample(position: Message, rotation: Message) -> Array | None:
    """Return `position` and the normalized quaternion `rotation`, or None if either is invalid."""
    p, q = position, rotation
    sample = np.array([p.x, p.y, p.z, q.x, q.y, q.z, q.w], float)
    if not (np.abs(sample) < 1e9).all() or abs((norm := np.linalg.norm(sample[3:])) - 1) > 0.01:
        return None
    sample[3:] /= norm
    return sample


@dataclass
class _TransformHistory:
    """The poses of one frame in its parent, sorted by stamp (ns).

    Each sample is a translation followed by a unit quaternion: x, y, z, qx, qy, qz, qw.
    """

    parent: str
    static: bool
    max_extrapolation_ns: int = 0
    """How far before the first sample a pose is available."""
    stamps: list[int] = field(default_factory=list)
    samples: list[Array] = field(default_factory=list)

    def add_sample(self, stamp_ns: int, sample: Array) -> None:
        """Insert `sample`, replacing any with the same stamp, and drop expired samples."""
        if self.static or (self.stamps and stamp_ns < self.stamps[-1] - CLOCK_RESTART_NS):
            self.stamps, self.samples = [], []
        start, end = bisect.bisect_left(self.stamps, stamp_ns), bisect.bisect(self.stamps, stamp_ns)
        self.stamps[start:end], self.samples[start:end] = [stamp_ns], [sample]
        expired_count = bisect.bisect_left(self.stamps, self.stamps[-1] - HISTORY_NS)
        expired_count = max(expired_count, len(self.stamps) - MAX_SAMPLE_COUNT)
        del self.stamps[:expired_count], self.samples[:expired_count]

    def interpolate_pose(self, stamp_ns: int | None, child: str) -> Pose:
        """Return the pose at `stamp_ns`, or the latest for None. `child` is named in errors."""
        if self.static or stamp_ns is None:
            return make_pose(self.samples[-1][:3], self.samples[-1][3:])
        subject = f"The transform from {self.parent} to {child}"
        if stamp_ns > self.stamps[-1]:
            lag = (stamp_ns - self.stamps[-1]) / NANOSECONDS
            raise TransformPendingError(
                f"{subject} is stale: its latest stamp is {lag:.2f} s before the frame."
            )
        next_index = bisect.bisect_left(self.stamps, stamp_ns)
        if self.stamps[next_index] == stamp_ns:
            return make_pose(self.samples[next_index][:3], self.samples[next_index][3:])
        if next_index == 0:
            lead_ns = self.stamps[0] - stamp_ns
            if lead_ns <= min(self.max_extrapolation_ns, self.stamps[-1] - self.stamps[0]):
                # At a constant twist, the motion before the first sample equals that after it.
                first_pose = self.interpolate_pose(self.stamps[0], child)
                later_pose = self.interpolate_pose(self.stamps[0] + lead_ns, child)
                pose: Pose = first_pose @ invert_pose(later_pose) @ first_pose
                return pose
            raise TransformError(
                f"{subject} starts {lead_ns / NANOSECONDS:.2f} s after the frame. "
                "Is it on one clock?"
            )
        gap_ns = self.stamps[next_index] - self.stamps[next_index - 1]
        if gap_ns > MAX_GAP_NS:
            raise TransformError(
                f"{subject} has a gap of {gap_ns / NANOSECONDS:.1f} s around the frame."
            )
        fraction = (stamp_ns - self.stamps[next_index - 1]) / gap_ns
        start, end = self.samples[next_index - 1 : next_index + 1]
        translation = start[:3] + fraction * (end - start)[:3]
        return make_pose(translation, interpolate_quaternions(start[3:], end[3:], fraction))


class TransformBuffer:
    """A tree of static and time-varying transforms. It is thread-safe.

    An odometry topic gives the pose of its child frame, which may already have a parent. Its edge
    therefore ends at the child's highest ancestor below the odometry's own frame, where it
    overrides any transform from a TFMessage.
    """

    def __init__(self) -> None:
        self._histories: dict[str, _TransformHistory] = {}  # by child frame
        self._odometry = _TransformHistory("", static=False)
        self._odometry_chain: list[str] = []  # from its child frame up to the end of its edge
        self._lock = threading.Lock()
        self.odometry_frames: tuple[str, str] | None = None
        """The header frame and the child frame of the last valid odometry message."""
        self.odometry_stamp_ns: int | None = None
        """The stamp of that message."""
        self.latest_stamp_ns = 0
        """The latest stamp of the non-static transform that was updated last."""

    @property
    def odometry_edge(self) -> tuple[str, str] | None:
        """The parent and the child frame of the edge that the odometry topic supplies, or None."""
        with self._lock:
            chain = self._odometry_chain
            return (self._odometry.parent, chain[-1]) if chain else None

    def add_message(self, message: Message, static: bool, received_ns: int) -> None:
        """Add the transforms of a TFMessage. `received_ns` replaces a stamp of zero."""
        for header, child, sample in read_transforms(message):
            with self._lock:
                history = self._histories.get(child)
                if history is None or (history.parent, history.static) != (header.frame_id, static):
                    history = self._histories[child] = _TransformHistory(header.frame_id, static)
                    self._attach_odometry()
                history.add_sample(header.stamp or received_ns, sample)
                self.latest_stamp_ns = self.latest_stamp_ns if static else history.stamps[-1]

    def add_odometry(self, parent: str, child: str, stamp_ns: int, pose: Message) -> None:
        """Add the geometry_msgs/Pose of `child` in `parent`, unless it is not a rigid motion."""
        sample = _make_sample(pose.position, pose.orientation)
        if sample is None or parent == child:
            return
        with self._lock:
            if self.odometry_frames != (parent, child):
                self.odometry_frames = (parent, child)
                self._odometry = _TransformHistory(parent, False, MAX_EXTRAPOLATION_NS)
                self._attach_odometry()
            self._odometry.add_sample(stamp_ns, sample)
            self.odometry_stamp_ns, self.latest_stamp_ns = stamp_ns, self._odometry.stamps[-1]

    def get_parents(self) -> dict[str, str]:
        """Return the parent frame of each child frame."""
        with self._lock:
            parents = {child: history.parent for child, history in self._histories.items()}
            return parents | dict.fromkeys(self._odometry_chain[-1:], self._odometry.parent)

    def has_frame(self, frame: str) -> bool:
        parents = self.get_parents()
        return frame in parents or frame in parents.values()

    def find_root(self, frame: str) -> str:
        """Return the root of the tree that contains `frame`, which may be `frame` itself."""
        with self._lock:
            return self._get_chain_to_root(frame)[-1]

    def lookup_transform(self, target_frame: str, source_frame: str, stamp_ns: int | None) -> Pose:
        """Return the pose of `source_frame` in `target_frame` at `stamp_ns` (None: the latest).

        Raises TransformPendingError if `stamp_ns` is after the latest transform, TransformError
        if the history does not cover it otherwise, and MissingTransformError if the frames are not
        connected.
        """
        with self._lock:
            source_pose, target_pose = (
                self._compose_chain(chain, stamp_ns)
                for chain in self._get_chains_to_ancestor(target_frame, source_frame)
            )
        return invert_pose(target_pose) @ source_pose

    def find_latest_stamp(self, target_frame: str, source_frame: str) -> int | None:
        """Return the latest stamp (ns) that every transform between the frames has reached.

        Return None if they are all static. Raise MissingTransformError if there is no path.
        """
        with self._lock:
            source_chain, target_chain = self._get_chains_to_ancestor(target_frame, source_frame)
            frames = {*source_chain, *target_chain}
            if not frames.isdisjoint(self._odometry_chain[-1:]):
                frames.update(self._odometry_chain)
            histories = filter(None, map(self._get_history, frames))
            stamps = [history.stamps[-1] for history in histories if not history.static]
        return min(stamps, default=None)

    def _attach_odometry(self) -> None:
        """Update `_odometry_chain` after the structure of the tree has changed."""
        self._odometry_chain = []
        if self.odometry_frames is None:
            return
        parent_chain, child_chain = map(self._get_chain_to_root, self.odometry_frames)
        if parent_chain[0] in child_chain:
            self._odometry_chain = child_chain[: child_chain.index(parent_chain[0])]
        elif {*parent_chain}.isdisjoint(child_chain):
            self._odometry_chain = child_chain
        # Otherwise transforms connect the frames through another branch, and they are kept.

    def _get_history(self, child: str) -> _TransformHistory | None:
        return self._odometry if child in self._odometry_chain[-1:] else self._histories.get(child)

    def _get_chain_to_root(self, frame: str) -> list[str]:
        """Return `frame` followed by its ancestors, stopping before a cycle repeats."""
        chain = [frame]
        while (history := self._get_history(chain[-1])) and history.parent not in chain:
            chain.append(history.parent)
        return chain

    def _get_chains_to_ancestor(
        self, target_frame: str, source_frame: str
    ) -> tuple[list[str], list[str]]:
        """Return the chains of `source_frame` and `target_frame` below their common ancestor."""
        source_chain = self._get_chain_to_root(source_frame)
        target_chain = self._get_chain_to_root(target_frame)
        ancestor = next((frame for frame in source_chain if frame in target_chain), None)
        if ancestor is None:
            raise MissingTransformError(
                f"There is no transform from {target_frame} to '{source_frame}'."
            )
        return (
            source_chain[: source_chain.index(ancestor)],
            target_chain[: target_chain.index(ancestor)],
        )

    def _compose_chain(self, chain: list[str], stamp_ns: int | None) -> Pose:
        """Return the pose of the first frame of `chain` in the parent of its last frame."""
        pose = np.eye(4)
        for child in chain:
            if child in self._odometry_chain[-1:]:
                odometry_pose = self._odometry.interpolate_pose(stamp_ns, self._odometry_chain[0])
                offset = self._compose_chain(self._odometry_chain[:-1], stamp_ns)
                pose = odometry_pose @ invert_pose(offset) @ pose
            else:
                pose = self._histories[child].interpolate_pose(stamp_ns, child) @ pose
        return pose
