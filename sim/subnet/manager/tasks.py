"""Just enough to run coroutines on callbacks. asyncio's loop would want to own the clock."""

from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Future(Generic[T]):
    """A value or an error that is still to come. One coroutine may await it."""

    def __init__(self) -> None:
        self.done = False
        self.then: Callable[[], object] = lambda: None
        self._value: Any = None
        self._error: Exception | None = None

    def finish(self, value: T | None = None, error: Exception | None = None) -> None:
        if not self.done:
            self.done, self._value, self._error = True, value, error
            self.then()

    def when_done(self, call: Callable[["Future[T]"], object]) -> None:
        """In place of awaiting it. The call may come at once."""
        self.then = lambda: call(self)
        if self.done:
            self.then()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value

    def __await__(self) -> Generator["Future[T]", None, T]:
        if not self.done:
            yield self
        return self.result()


def spawn(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs a coroutine until it first waits. It goes on from within whatever finishes its future."""
    outcome: Future[T] = Future()

    def resume() -> None:
        try:
            coroutine.send(None).then = resume
        except StopIteration as stop:
            outcome.finish(stop.value)
        except Exception as error:
            outcome.finish(error=error)

    resume()
    return outcome


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs them side by side. An error is raised only when all have ended, so none is left running."""
    tasks = [spawn(each) for each in coroutines]
    for task in tasks:
        if not task.done:
            ended: Future[None] = Future()
            task.then = ended.finish
            await ended
    return [task.result() for task in tasks]
