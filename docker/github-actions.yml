# Tests a libibverbs project on a hosted runner, which has no RDMA device. Copy this to
# .github/workflows/, set the variable FARSIDE_URL to Farside's git address, and put your own
# commands in the last two steps.

name: RDMA tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4

      - name: Install Farside
        env:
          FARSIDE_URL: ${{ vars.FARSIDE_URL }}
        run: |
          git clone --depth 1 "$FARSIDE_URL" "$RUNNER_TEMP/farside"
          cd "$RUNNER_TEMP/farside"
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 xtask dist
          sudo apt-get update
          sudo apt-get install --yes ./target/packages/*.deb libibverbs-dev librdmacm-dev

      - name: Build
        run: make

      - name: Test on soft0
        env:
          FARSIDE_LOG: info
        run: farside run --require-traffic -- make check
