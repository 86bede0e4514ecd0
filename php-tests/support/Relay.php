<?php

declare(strict_types=1);

namespace Support;

/** The fault proxy's process. It takes orders on its standard input. */
final class Relay
{
    private Faults $faults;
    private int $orders = 0;
    private array $listeners = [];
    /** @var array<int, \stdClass> */
    private array $links = [];

    public function __construct(array $routes)
    {
        $this->faults = new Faults();
        foreach ($routes as [$front, $back]) {
            $this->listeners[] = [stream_socket_server("tcp://$front", context: self::context()), $back];
        }
    }

    private static function context()
    {
        return stream_context_create(['socket' => ['tcp_nodelay' => true, 'backlog' => 512]]);
    }

    public function run(): void
    {
        while (!feof(STDIN)) {
            [$read, $write, $none, $wait] = [[STDIN, ...array_column($this->listeners, 0)], [], null, 1.0];
            foreach ($this->links as $link) {
                array_push($read, $link->server, ...($this->faults->deaf ? [] : [$link->client]));
                if ($link->up !== '' && !$link->isHeld) {
                    $write[] = $link->server;
                }
                if ($link->down && ($due = $link->down[0][0] - microtime(true)) > 0) {
                    $wait = min($wait, $due);
                } elseif ($link->down) {
                    $write[] = $link->client;
                }
            }
            stream_select($read, $write, $none, 0, (int) ($wait * 1e6));
            foreach ($this->listeners as [$listener, $back]) {
                in_array($listener, $read, true) && $this->accept($listener, $back);
            }
            foreach ($this->links as $index => $link) {
                if (!$this->pass($link, $read)) {
                    array_map('fclose', [$link->client, $link->server]);
                    unset($this->links[$index]);
                }
            }
            // Last, so that an order's answer also says that earlier closes have been passed on.
            if (in_array(STDIN, $read, true) && $order = fgets(STDIN)) {
                $this->obey(new Faults(...unserialize(base64_decode($order))));
            }
        }
    }

    private function obey(Faults $faults): void
    {
        $this->faults = $faults;
        foreach ($this->links as $link) {
            [$link->isHeld, $link->isDead] = [false, $link->isDead || $faults->dropOpenLinks];
        }
        echo 'order ', ++$this->orders, "\n";
    }

    private function accept($listener, string $back): void
    {
        $client = stream_socket_accept($listener);
        $back = $this->faults->divertTo ?? $back;
        $server = @stream_socket_client("tcp://$back", context: self::context());
        if ($client && $server) {
            foreach ([$client, $server] as $socket) {
                stream_set_blocking($socket, false);
                stream_set_read_buffer($socket, 0);
            }
            $state = ['up' => '', 'down' => [], 'isHeld' => false, 'isDead' => false, 'cutsAtReply' => false];
            $this->links[] = (object) (compact('client', 'server') + $state);
        }
    }

    /** False closes the link. */
    private function pass(\stdClass $link, array $readable): bool
    {
        foreach (['client' => $this->request(...), 'server' => $this->reply(...)] as $side => $take) {
            if (in_array($link->$side, $readable, true)) {
                $bytes = (string) @fread($link->$side, 1 << 18);
                if ($bytes === '' || (!$link->isDead && !$take($link, $bytes))) {
                    return false;
                }
            }
        }
        if ($link->up !== '' && !$link->isHeld) {
            $link->up = substr($link->up, (int) @fwrite($link->server, $link->up));
        }
        while ($link->down && $link->down[0][0] <= microtime(true)) {
            $link->down[0][1] = substr($link->down[0][1], (int) @fwrite($link->client, $link->down[0][1]));
            if ($link->down[0][1] !== '') {
                break;
            }
            array_shift($link->down);
        }
        return true;
    }

    private function request(\stdClass $link, string $bytes): bool
    {
        $faults = $this->faults;
        if ($faults->cutAll || $faults->canned !== null) {
            return !$faults->cutAll && $this->reply($link, $faults->canned);
        }
        $link->up .= $bytes;
        if (--$faults->at !== 0) {
            return true;
        }
        echo "trigger $this->orders\n";
        $faults->cutAll = $faults->thenCutAll;
        [$link->isHeld, $link->cutsAtReply] = [$faults->action === 'hold', $faults->action === 'cut after'];
        return $faults->action !== 'cut before';
    }

    private function reply(\stdClass $link, string $bytes): bool
    {
        if ($this->faults->rewrite) {
            [$pattern, $replacement] = $this->faults->rewrite;
            $bytes = preg_replace($pattern, $replacement, $bytes);
        }
        $pieces = $this->faults->trickle ? str_split($bytes) : [$bytes];
        foreach ($this->faults->swallow ? [] : $pieces as $index => $piece) {
            $link->down[] = [microtime(true) + $this->faults->delay + $index * $this->faults->trickle, $piece];
        }
        return !$link->cutsAtReply;
    }
}
