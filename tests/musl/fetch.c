// `musl-fetch NAME PORT` sends an HTTP request and prints the first line of the reply.
// It is linked with musl, whose resolver is stricter than glibc's.

#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: musl-fetch NAME PORT\n", stderr);
        return 64;
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(argv[1], argv[2], &hints, &found);
    if (error) {
        puts(gai_strerror(error));
        return 2;
    }
    for (; found; found = found->ai_next) {
        int stream = socket(found->ai_family, SOCK_STREAM, 0);
        if (connect(stream, found->ai_addr, found->ai_addrlen) == 0) {
            char line[256];
            dprintf(stream, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);
            return fgets(line, sizeof line, fdopen(stream, "r")) && fputs(line, stdout) >= 0 ? 0 : 1;
        }
        perror("connect");
        close(stream);
    }
    return 1;
}
