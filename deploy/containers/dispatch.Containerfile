# Build it from the repository's root.
FROM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./services/dispatch/cmd/belay-dispatch

FROM docker.io/library/alpine:3.22
COPY --from=build /out/belay-dispatch /usr/local/bin/
USER 10000:0
ENTRYPOINT ["belay-dispatch"]
