/*
 * Terminates TLS with GnuTLS in front of a plain redis-server, and uses the parts of TLS that Redis's OpenSSL never does.
 *
 * Usage: gnutls_front PORT REDIS_PORT CERTIFICATE KEY PRIORITIES
 *
 * In TLS 1.3 each reply is padded, and comes after a ticket and a KeyUpdate. Some KeyUpdates request one from
 * the client. A request that contains one of the words in `misbehave` gets that in place of its reply.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PADDING = 100, LONGEST_CONTENT = 16384 - PADDING - 1 };

static struct sockaddr_in loopback(const char *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

static bool contains(const char *bytes, size_t length, const char *word)
{
    return memmem(bytes, length, word, strlen(word)) != NULL;
}

/* Returns whether the request has asked for a fault. The socket stays open, so only TLS tells the client. */
static bool misbehave(gnutls_session_t session, const char *request, size_t length)
{
    if (contains(request, length, "send an alert")) {
        gnutls_alert_send(session, GNUTLS_AL_FATAL, GNUTLS_A_ACCESS_DENIED);
    } else if (contains(request, length, "send a close_notify")) {
        gnutls_bye(session, GNUTLS_SHUT_WR);
    } else if (contains(request, length, "renegotiate")) {
        gnutls_rehandshake(session);
    } else {
        return false;
    }
    return true;
}

static void send_reply(gnutls_session_t session, const char *reply, size_t length)
{
    static unsigned replies;
    if (gnutls_protocol_get_version(session) != GNUTLS_TLS1_3) {
        gnutls_record_send(session, reply, length);
        return;
    }
    /* GnuTLS accepts only a few KeyUpdates a second from its peer. */
    bool requests_update = replies % 2 == 0 && replies < 12;
    replies++;
    if (gnutls_session_ticket_send(session, 1, 0) < 0
        || gnutls_session_key_update(session, requests_update ? GNUTLS_KU_PEER : 0) < 0
        || gnutls_record_send2(session, reply, length, PADDING, 0) < 0) {
        exit(1);
    }
}

static int print_key_update(gnutls_session_t session, unsigned type, unsigned when, unsigned is_incoming,
                            const gnutls_datum_t *message)
{
    (void) session, (void) type, (void) when, (void) message;
    if (is_incoming) {
        puts("the client has sent a KeyUpdate");
        fflush(stdout);
    }
    return 0;
}

static void relay(gnutls_session_t session, int client, int server)
{
    char buffer[16384];
    struct pollfd sockets[] = {{.fd = client, .events = POLLIN}, {.fd = server, .events = POLLIN}};
    while (poll(sockets, 2, -1) > 0) {
        if (sockets[0].revents) {
            ssize_t length = gnutls_record_recv(session, buffer, sizeof buffer);
            if (length == GNUTLS_E_AGAIN) {
                continue;
            }
            if (length <= 0) {
                return;
            }
            if (!misbehave(session, buffer, length) && write(server, buffer, length) != length) {
                return;
            }
        }
        if (sockets[1].revents) {
            ssize_t length = read(server, buffer, LONGEST_CONTENT);
            if (length <= 0) {
                return;
            }
            send_reply(session, buffer, length);
        }
    }
}

static void serve(int client, const char *redis_port, gnutls_certificate_credentials_t credentials, const char *priorities)
{
    gnutls_session_t session;
    gnutls_datum_t ticket_key;
    gnutls_init(&session, GNUTLS_SERVER);
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials);
    gnutls_priority_set_direct(session, priorities, NULL);
    gnutls_session_ticket_key_generate(&ticket_key);
    gnutls_session_ticket_enable_server(session, &ticket_key);
    gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_KEY_UPDATE, GNUTLS_HOOK_POST, print_key_update);
    gnutls_transport_set_int(session, client);

    struct sockaddr_in redis = loopback(redis_port);
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (gnutls_handshake(session) == 0 && connect(server, (struct sockaddr *) &redis, sizeof redis) == 0) {
        relay(session, client, server);
    }
}

int main(int count, char **arguments)
{
    if (count != 6) {
        return 2;
    }
    gnutls_certificate_credentials_t credentials;
    gnutls_certificate_allocate_credentials(&credentials);
    gnutls_certificate_set_x509_key_file(credentials, arguments[3], arguments[4], GNUTLS_X509_FMT_PEM);

    struct sockaddr_in address = loopback(arguments[1]);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int on = 1;
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    /* The port may have connections of an earlier test in TIME_WAIT. */
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *) &address, sizeof address) != 0 || listen(listener, 64) != 0) {
        perror("listen");
        return 1;
    }
    puts("listening");
    fflush(stdout);

    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (client >= 0 && fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            serve(client, arguments[2], credentials, arguments[5]);
            return 0;
        }
        close(client);
    }
}
