# Save as .github/workflows/injectscope.yml, and set the repository variable INJECTSCOPE_SOURCE to
# the git URL of your copy of injectscope, as in git+https://HOST/PATH@COMMIT.
name: Prompt-injection limits
on: pull_request
permissions:
  contents: read
jobs:
  injectscope:
    runs-on: ubuntu-latest
    env:
      INJECTSCOPE_CACHE: ${{ github.workspace }}/.injectscope-cache
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        with:
          path: .injectscope-cache
          key: injectscope-${{ github.sha }}
          restore-keys: injectscope-
      - run: pip install "injectscope[agentdojo,defender] @ $SOURCE"
        env:
          SOURCE: ${{ vars.INJECTSCOPE_SOURCE }}
      - run: injectscope run injectscope.yaml --out review
      - if: always()
        run: cat review/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: injectscope-review
          path: review
