"""What `braze.compile` does with a frame that Dynamo has not compiled yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from braze._backend.background import BACKGROUND
from braze._backend.declared_sizes import DeclaredSizes
from braze._backend.garbage import collected_rarely
from braze._cache.call_cache import CallEntry
from braze._torch.private import precompile
from braze._torch.private.frames import Frame
from braze.options import parse_options


@dataclass(eq=False)
class FrameCompiler:
    options: dict[str, object]
    sizes: DeclaredSizes | None

    def __call__(self, frame: Frame) -> Any:
        options = parse_options(self.options)
        if options.background and BACKGROUND.is_busy():
            return frame.run_eagerly()
        with collected_rarely():
            entry = CallEntry(frame, self.options, options, str(self.sizes or ""))
            if result := entry.load():
                return result
            key = entry.key if options.background else None
            if key and BACKGROUND.start(key, lambda: self._save_only(frame, entry)):
                return frame.run_eagerly()
            return self._compile(frame, entry)

    def _compile(
        self, frame: Frame, entry: CallEntry, on_saved: Callable[[], None] = lambda: None
    ) -> Any:
        result, outcome = self.sizes.compile(frame) if self.sizes else frame.compile()
        if outcome is not None:
            entry.save(outcome, on_saved)
        return result

    def _save_only(self, frame: Frame, entry: CallEntry) -> bool:
        saved = []
        entry.learn_sizes()
        with precompile.with_backward_at_once():
            self._compile(frame, entry, lambda: saved.append(True))
        return bool(saved)
