import pytest

pytest.register_assert_rewrite("sites", "ways")


@pytest.fixture
def site():
    from sites import Site

    with Site() as site:
        yield site
        for call in site.calls:  # pytest shows this if the test failed
            print(f"{call.process.args[4:]}: {call.process.poll()}\n{call.stderr.so_far()[-1500:]}")
