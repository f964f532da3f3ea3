"""The `injectscope` command's entry point."""

import sys


def main() -> None:
    """A hook runs before every call of an agent, so it is answered before the rest is loaded."""
    words = sys.argv[1:]
    if words[:1] == ["hook"] and {"-h", "--help", "--install", "--remove"}.isdisjoint(
        word.partition("=")[0] for word in words
    ):
        try:
            from injectscope.hooks.client import answer_event

            status = answer_event(words[1:])
        except BaseException as error:  # With any other status, the agent would run the call.
            print(f"injectscope blocked this, since its hook failed: {error!r}", file=sys.stderr)
            status = 2
        sys.exit(status)
    from injectscope.cli.main import app

    app(prog_name="injectscope")


if __name__ == "__main__":
    main()
