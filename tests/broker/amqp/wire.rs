//! A client on a bare socket, which sends any bytes and reads only when told to.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use super::client::{MOMENT, PATIENCE};
use crate::harness::Broker;

pub const PROTOCOL: &[u8] = b"AMQP\0\0\x09\x01";
pub const FRAME_MAX: u32 = 131_072;
pub const CHANNEL_MAX: u16 = 100;
pub const EMPTY_TABLE: &[u8] = &[0; 4];

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;

/// A class and a method.
pub type Id = (u8, u8);
pub const START: Id = (10, 10);
pub const START_OK: Id = (10, 11);
pub const TUNE: Id = (10, 30);
pub const TUNE_OK: Id = (10, 31);
pub const OPEN: Id = (10, 40);
pub const OPEN_OK: Id = (10, 41);
pub const CLOSE: Id = (10, 50);
pub const CLOSE_OK: Id = (10, 51);
pub const BLOCKED: Id = (10, 60);
pub const CHANNEL_OPEN: Id = (20, 10);
pub const CHANNEL_OPEN_OK: Id = (20, 11);
pub const CHANNEL_CLOSE: Id = (20, 40);
pub const CHANNEL_CLOSE_OK: Id = (20, 41);
pub const DECLARE: Id = (50, 10);
pub const DECLARE_OK: Id = (50, 11);
pub const QOS: Id = (60, 10);
pub const QOS_OK: Id = (60, 11);
pub const CONSUME: Id = (60, 20);
pub const CONSUME_OK: Id = (60, 21);
pub const PUBLISH: Id = (60, 40);
pub const DELIVER: Id = (60, 60);
pub const ACK: Id = (60, 80);
pub const NACK: Id = (60, 120);
pub const CONFIRM: Id = (85, 10);
pub const CONFIRM_OK: Id = (85, 11);

pub fn short(text: &str) -> Vec<u8> {
    [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat()
}

/// A long string, a table or an array.
pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long(payload), &[0xCE]].concat()
}

pub fn method(channel: u16, (class, method): Id, fields: &[&[u8]]) -> Vec<u8> {
    frame(METHOD, channel, &[&[0, class, 0, method][..], &fields.concat()].concat())
}

/// `properties` start with their two bytes of flags.
pub fn header(body_bytes: u64, properties: &[u8]) -> Vec<u8> {
    frame(HEADER, 1, &[&[0, 60, 0, 0][..], &body_bytes.to_be_bytes(), properties].concat())
}

pub fn publish(exchange: &str, key: &str) -> Vec<u8> {
    method(1, PUBLISH, &[&[0, 0], &short(exchange), &short(key), &[0]])
}

/// The three frames of a persistent message.
pub fn message(exchange: &str, key: &str, body: &str) -> Vec<u8> {
    let header = header(body.len() as u64, &[0x10, 0, 2]);
    [publish(exchange, key), header, frame(BODY, 1, body.as_bytes())].concat()
}

pub fn passive_declare(channel: u16, queue: &str) -> Vec<u8> {
    method(channel, DECLARE, &[&[0, 0], &short(queue), &[1], EMPTY_TABLE])
}

pub fn consume(queue: &str, tag: &str) -> Vec<u8> {
    method(1, CONSUME, &[&[0, 0], &short(queue), &short(tag), &[0], EMPTY_TABLE])
}

pub fn ack(tag: u64) -> Vec<u8> {
    method(1, ACK, &[&tag.to_be_bytes(), &[0]])
}

pub fn start_ok(client_properties: &[u8]) -> Vec<u8> {
    let response = long(b"\0guest\0guest");
    method(0, START_OK, &[client_properties, &short("PLAIN"), &response, &short("en_US")])
}

/// What the broker closed, and with which reply code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closed {
    Channel(u16),
    Connection(u16),
    Socket,
}

pub struct Wire {
    pub socket: TcpStream,
}

impl Wire {
    pub fn dial(broker: &Broker) -> Wire {
        let socket = TcpStream::connect(&broker.amqp).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Wire { socket }
    }

    /// A connection that has been sent `connection.start`.
    pub fn greet(broker: &Broker) -> Wire {
        let mut wire = Wire::dial(broker);
        wire.call(PROTOCOL, START);
        wire
    }

    /// A connection with channel 1 open.
    pub fn open(broker: &Broker) -> Wire {
        let mut wire = Wire::greet(broker);
        wire.tune(0);
        wire.finish_opening();
        wire
    }

    pub fn tune(&mut self, heartbeat_seconds: u16) {
        let capabilities = long(&[&short("connection.blocked")[..], b"t\x01"].concat());
        let properties = long(&[&short("capabilities")[..], b"F", &capabilities].concat());
        self.call(&start_ok(&properties), TUNE);
        let (channels, bytes) = (CHANNEL_MAX.to_be_bytes(), FRAME_MAX.to_be_bytes());
        self.send(&method(0, TUNE_OK, &[&channels, &bytes, &heartbeat_seconds.to_be_bytes()]));
    }

    pub fn finish_opening(&mut self) {
        self.call(&method(0, OPEN, &[&short("/"), &[0, 0]]), OPEN_OK);
        self.open_channel(1);
    }

    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.call(&method(channel, CHANNEL_OPEN, &[&[0]]), CHANNEL_OPEN_OK);
    }

    pub fn send(&mut self, bytes: &[u8]) {
        // The broker may hang up before it has read everything, which the next read shows.
        let _ = self.socket.write_all(bytes);
    }

    /// The next frame's kind and payload, or `None` if the broker has hung up.
    #[track_caller]
    pub fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 7];
        match self.socket.read_exact(&mut head).map_err(|error| error.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            other => other.expect("the broker did not answer"),
        }
        let size = u32::from_be_bytes(head[3..].try_into().unwrap());
        assert!(size <= FRAME_MAX - 8, "the broker sent a frame of {size} bytes");
        let mut payload = vec![0; size as usize + 1];
        self.socket.read_exact(&mut payload).unwrap();
        assert_eq!(payload.pop(), Some(0xCE));
        Some((head[0], payload))
    }

    /// The next method and its fields, passing over other frames.
    #[track_caller]
    pub fn next_method(&mut self) -> Option<(Id, Vec<u8>)> {
        loop {
            if let (METHOD, payload) = self.read()? {
                return Some(((payload[1], payload[3]), payload[4..].to_vec()));
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, expected: Id) {
        let (id, fields) = self.next_method().expect("the broker hung up");
        assert_eq!(id, expected, "{}", fields.escape_ascii());
    }

    #[track_caller]
    pub fn call(&mut self, request: &[u8], reply: Id) {
        self.send(request);
        self.expect(reply);
    }

    /// The body of the next delivery, which must fill one frame.
    #[track_caller]
    pub fn delivery(&mut self) -> String {
        self.expect(DELIVER);
        loop {
            if let (BODY, body) = self.read().expect("the broker hung up") {
                return String::from_utf8(body).unwrap();
            }
        }
    }

    #[track_caller]
    pub fn expect_silence(&mut self) {
        self.socket.set_read_timeout(Some(MOMENT)).unwrap();
        let peeked = self.socket.peek(&mut [0]);
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(peeked.is_err(), "the broker sent {:?}", self.next_method());
    }

    /// Reads until the broker closes something.
    #[track_caller]
    pub fn closed(&mut self) -> Closed {
        while let Some((id, fields)) = self.next_method() {
            let code = || u16::from_be_bytes([fields[0], fields[1]]);
            match id {
                CLOSE => return Closed::Connection(code()),
                CHANNEL_CLOSE => return Closed::Channel(code()),
                _ => {}
            }
        }
        Closed::Socket
    }
}
