"""Work that may block, done on a thread so that it delays no timer."""

lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure, as_failure
from periodic_tools.core.shortcuts import signal, thread
lazy from periodic_tools.core.shortcuts import Empty, SimpleQueue
lazy from periodic_tools.core.system.loop import Callback, Loop

_STACK = 1 << 20  # the default of 8 MiB counts against ulimit -v
_IDLE_LIFE = 5
_LOOK_AGAIN = 0.01
_NO_THREAD = "cannot start a thread: out of processes or memory"


def start_thread(work: Callback) -> None:
    """The thread blocks every signal, so that they all reach the main one."""
    starting = thread.allocate_lock()
    starting.acquire()

    def begin() -> None:
        starting.release()
        work()

    thread.stack_size(_STACK)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        handle = thread.start_joinable_thread(begin, daemon=True)
    except RuntimeError:
        raise Failure(_NO_THREAD) from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    while not starting.acquire(timeout=_LOOK_AGAIN):
        if handle.is_done() and starting.locked():  # there was memory for its stack, but not for its first call
            raise Failure(_NO_THREAD)


class Clerk:
    """Does tasks one at a time, in order, and gives their answers to the loop.

    Its thread exists only while there is work. If it is `inline`, or no thread can be had, the
    caller's thread does the task at once.
    """

    def __init__(self, loop: Loop, inline: bool = False) -> None:
        self._loop = loop
        self._inline = inline
        self._tasks: SimpleQueue[Callback] | None = None  # None while there is no thread
        self._changing = thread.allocate_lock()
        self.unanswered = 0

    def ask[Answer](
        self, task: Callable[[], Answer], on_answer: Callable[[Answer], object], on_failure: Callable[[Failure], object]
    ) -> None:
        """Exactly one of the callbacks is called, on the loop. An inline clerk calls it before it returns."""

        def perform() -> Callback:
            try:
                answer = task()
            except (Failure, OSError) as error:
                failure = as_failure(error)
                return lambda: on_failure(failure)
            except Exception as error:
                bug = error
                return lambda: _raise(bug)
            return lambda: on_answer(answer)

        def perform_and_post() -> None:
            reply = perform()
            self._loop.post(lambda: self._deliver(reply))

        if self._inline:
            perform()()
        else:
            self.unanswered += 1
            self.do(perform_and_post)

    def do(self, task: Callback) -> None:
        """For a task that raises nothing and has no answer."""
        with self._changing:
            if self._tasks is None and not self._inline:
                self._tasks = self._start()
            if self._tasks is not None:
                self._tasks.put(task)
                return
        task()

    def _deliver(self, reply: Callback) -> None:
        self.unanswered -= 1
        reply()

    def _start(self) -> SimpleQueue[Callback] | None:
        tasks: SimpleQueue[Callback] = SimpleQueue()
        try:
            start_thread(lambda: self._work(tasks))
        except Failure:
            return None
        return tasks

    def _work(self, tasks: SimpleQueue[Callback]) -> None:
        while True:
            try:
                tasks.get(timeout=_IDLE_LIFE)()
            except Empty:
                with self._changing:
                    if tasks.empty():
                        self._tasks = None
                        return
            except Exception as error:  # such as MemoryError. If the thread died, the loop would wait for ever
                self._post_error(error)

    def _post_error(self, error: Exception) -> None:
        self._loop.post(lambda: _raise(error))


def _raise(error: Exception) -> None:
    raise error
