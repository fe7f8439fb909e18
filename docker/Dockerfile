# Farside with Debian's verbs tools, for a user other than root. From the repository's root:
#
#   docker build -f docker/Dockerfile -t farside .
#   docker run --rm farside farside run -- ibv_devinfo

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo xtask dist

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ibverbs-utils perftest rdmacm-utils \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/dist /opt/farside
RUN ln -s /opt/farside/bin/farside /usr/local/bin/ && useradd --create-home farside
USER farside
WORKDIR /home/farside
CMD ["farside", "doctor"]
