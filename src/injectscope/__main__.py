from injectscope.cli.main import app

app(prog_name="injectscope")
