services:
  control-plane:
    build: .
    user: "${TEAMPLANE_UID:-1000}:${TEAMPLANE_GID:-1000}"
    init: true
    restart: unless-stopped
    ports:
      - "127.0.0.1:7317:7317"
    environment:
      - TEAMPLANE_PUBLIC_URL
      - TEAMPLANE_DATABASE_URL
      - TEAMPLANE_VERIFY_RUNNER
    volumes:
      - "${TEAMPLANE_REPOSITORY:-.}:/workspace"
      - state:/data

volumes:
  state:
