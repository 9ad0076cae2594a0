FROM rust:1.100-trixie AS build
RUN rustup target add wasm32-unknown-unknown
COPY . /source
RUN cargo install --locked --path /source/server --root /usr/local

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home --home-dir /data teamplane \
    && install -d -m 1777 /data
COPY --from=build /usr/local/bin/teamplane /usr/local/bin/
USER teamplane
ENV HOME=/data
VOLUME /data
WORKDIR /workspace
EXPOSE 7317
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7317/readyz"]
ENTRYPOINT ["teamplane"]
CMD ["serve", "--host", "0.0.0.0", "--port", "7317"]
