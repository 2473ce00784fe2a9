//! The wire types of AMQP 0-9-1, with the field tags that RabbitMQ uses. All big-endian.

use std::fmt;

use bytes::BufMut;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Far more than programs use, and far less than would overflow a stack.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Syntax(pub &'static str);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Void,
    Bool(bool),
    /// Its tag says how wide it is, and whether it has a sign.
    Integer(u8, i64),
    Float(f32),
    Double(f64),
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Usually UTF-8, but not always.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Timestamp(u64),
    Array(Vec<Value>),
    Table(Table),
}

/// Fields in the order that they were given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table(pub Vec<(String, Value)>);

impl Value {
    pub fn long(number: i64) -> Value {
        Value::Integer(b'l', number)
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Value::Integer(_, number) = self { Some(*number) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::Text(text) = self { str::from_utf8(text).ok() } else { None }
    }

    /// Equal, whatever the width of an integer or the order of a table.
    pub fn is_equivalent(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Integer(_, a), Value::Integer(_, b)) => a == b,
            (Value::Table(a), Value::Table(b)) => a.is_equivalent(b),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_equivalent(b))
            }
            _ => self == other,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

/// As JSON, except that text at the top is not quoted.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(text) | Value::Bytes(text) => String::from_utf8_lossy(text).fmt(f),
            Value::Decimal { scale, digits } => {
                write!(
                    f,
                    "{:.*}",
                    usize::from(*scale),
                    f64::from(*digits) / 10_f64.powi((*scale).into())
                )
            }
            other => other.to_json().fmt(f),
        }
    }
}

impl Value {
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Value::Void => serde_json::Value::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Integer(_, number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Double(number) => (*number).into(),
            Value::Timestamp(seconds) => (*seconds).into(),
            Value::Decimal { .. } | Value::Text(_) | Value::Bytes(_) => self.to_string().into(),
            Value::Array(items) => items.iter().map(Value::to_json).collect(),
            Value::Table(table) => table.to_json().into(),
        }
    }

    fn from_json(json: &serde_json::Value) -> Value {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Void,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(n) => {
                // JSON does not tell 60000.0 from 60000.
                let real = n.as_f64().unwrap_or(0.0);
                let whole = n.as_i64().or(Some(real as i64).filter(|&whole| whole as f64 == real));
                whole.map_or(Value::Double(real), Value::long)
            }
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Value::Array(items.iter().map(Value::from_json).collect()),
            Json::Object(fields) => Value::Table(Table::from_json(fields)),
        }
    }
}

impl Table {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(field, _)| field == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.remove(name);
        self.0.push((name.into(), value.into()));
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.0.extract_if(.., |(field, _)| field == name).last().map(|(_, value)| value)
    }

    pub fn is_equivalent(&self, other: &Table) -> bool {
        let [ours, theirs] = [self, other].map(|t| t.0.iter().sorted_by_key(|(name, _)| name));
        self.0.len() == other.0.len()
            && ours.zip(theirs).all(|(a, b)| a.0 == b.0 && a.1.is_equivalent(&b.1))
    }

    pub fn to_json(&self) -> serde_json::Map<String, serde_json::Value> {
        self.0.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()
    }

    pub fn from_json(fields: &serde_json::Map<String, serde_json::Value>) -> Table {
        Table(fields.iter().map(|(name, json)| (name.clone(), Value::from_json(json))).collect())
    }
}

impl<const N: usize> From<[(&str, Value); N]> for Table {
    fn from(fields: [(&str, Value); N]) -> Table {
        Table(fields.map(|(name, value)| (name.into(), value)).into())
    }
}

/// Bytes being read.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

const CUT_SHORT: Syntax = Syntax("a field is cut short");

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Syntax> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn octet(&mut self) -> Result<u8, Syntax> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn short(&mut self) -> Result<u16, Syntax> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<u32, Syntax> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn long_long(&mut self) -> Result<u64, Syntax> {
        self.array().map(u64::from_be_bytes)
    }

    /// Flags that share one octet, lowest bit first.
    pub fn bits<const N: usize>(&mut self) -> Result<[bool; N], Syntax> {
        self.octet().map(|bits| std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    pub fn short_bytes(&mut self) -> Result<&'a [u8], Syntax> {
        let len = self.octet()?;
        self.0.split_off(..usize::from(len)).ok_or(CUT_SHORT)
    }

    pub fn short_text(&mut self) -> Result<&'a str, Syntax> {
        str::from_utf8(self.short_bytes()?).map_err(|_| Syntax("a name or key is not UTF-8"))
    }

    pub fn long_bytes(&mut self) -> Result<&'a [u8], Syntax> {
        let len = self.long()?;
        self.0.split_off(..len as usize).ok_or(CUT_SHORT)
    }

    pub fn table(&mut self) -> Result<Table, Syntax> {
        Input(self.long_bytes()?).fields(0)
    }

    /// All the rest, as the fields of a table.
    pub fn fields(mut self, depth: usize) -> Result<Table, Syntax> {
        let mut fields = Vec::new();
        while !self.0.is_empty() {
            fields.push((self.short_text()?.into(), self.value(depth)?));
        }
        Ok(Table(fields))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Syntax> {
        if depth == MAX_DEPTH {
            return Err(Syntax("tables are nested more than 64 deep"));
        }
        let tag = self.octet()?;
        let integer = |number: i64| Value::Integer(tag, number);
        Ok(match tag {
            b'V' => Value::Void,
            b't' => Value::Bool(self.octet()? != 0),
            b'b' => integer(self.octet()?.cast_signed().into()),
            b'B' => integer(self.octet()?.into()),
            b's' => integer(self.short()?.cast_signed().into()),
            b'u' => integer(self.short()?.into()),
            b'I' => integer(self.long()?.cast_signed().into()),
            b'i' => integer(self.long()?.into()),
            b'l' | b'L' => integer(self.long_long()?.cast_signed()),
            b'f' => Value::Float(f32::from_bits(self.long()?)),
            b'd' => Value::Double(f64::from_bits(self.long_long()?)),
            b'D' => Value::Decimal { scale: self.octet()?, digits: self.long()? },
            b'S' => Value::Text(self.long_bytes()?.into()),
            b'x' => Value::Bytes(self.long_bytes()?.into()),
            b'T' => Value::Timestamp(self.long_long()?),
            b'F' => Value::Table(Input(self.long_bytes()?).fields(depth + 1)?),
            b'A' => {
                let (mut input, mut items) = (Input(self.long_bytes()?), Vec::new());
                while !input.0.is_empty() {
                    items.push(input.value(depth + 1)?);
                }
                Value::Array(items)
            }
            _ => return Err(Syntax("a field has an unknown type")),
        })
    }
}

/// Writing the same types. Plain integers are [`BufMut`]'s.
pub trait Output {
    /// What does not fit in 255 bytes is cut off.
    fn put_short_bytes(&mut self, bytes: &[u8]);
    fn put_long_bytes(&mut self, bytes: &[u8]);
    /// Writes something after its length in four bytes.
    fn put_sized(&mut self, write: impl FnOnce(&mut Self));
    fn put_fields(&mut self, table: &Table);
    fn put_value(&mut self, value: &Value);

    fn put_short_text(&mut self, text: &str) {
        self.put_short_bytes(&text.as_bytes()[..text.floor_char_boundary(255)]);
    }

    fn put_table(&mut self, table: &Table) {
        self.put_sized(|out| out.put_fields(table));
    }
}

impl Output for Vec<u8> {
    fn put_short_bytes(&mut self, bytes: &[u8]) {
        let len = bytes.len().min(255);
        self.push(len as u8);
        self.extend_from_slice(&bytes[..len]);
    }

    fn put_long_bytes(&mut self, bytes: &[u8]) {
        self.put_sized(|out| out.extend_from_slice(bytes));
    }

    fn put_sized(&mut self, write: impl FnOnce(&mut Self)) {
        self.put_u32(0);
        let start = self.len();
        write(self);
        let len = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }

    fn put_fields(&mut self, table: &Table) {
        for (name, value) in &table.0 {
            self.put_short_text(name);
            self.put_value(value);
        }
    }

    fn put_value(&mut self, value: &Value) {
        let mut tagged = |tag: u8, bytes: &[u8]| {
            self.push(tag);
            self.extend_from_slice(bytes);
        };
        match value {
            Value::Void => tagged(b'V', &[]),
            Value::Bool(flag) => tagged(b't', &[(*flag).into()]),
            Value::Integer(tag, number) => {
                let width = match tag {
                    b'b' | b'B' => 1,
                    b's' | b'u' => 2,
                    b'I' | b'i' => 4,
                    _ => 8,
                };
                tagged(*tag, &number.to_be_bytes()[8 - width..]);
            }
            Value::Float(number) => tagged(b'f', &number.to_be_bytes()),
            Value::Double(number) => tagged(b'd', &number.to_be_bytes()),
            Value::Timestamp(seconds) => tagged(b'T', &seconds.to_be_bytes()),
            Value::Decimal { scale, digits } => {
                tagged(b'D', &[*scale]);
                self.put_u32(*digits);
            }
            Value::Text(bytes) | Value::Bytes(bytes) => {
                self.push(if matches!(value, Value::Text(_)) { b'S' } else { b'x' });
                self.put_long_bytes(bytes);
            }
            Value::Array(items) => {
                self.push(b'A');
                self.put_sized(|out| items.iter().for_each(|item| out.put_value(item)));
            }
            Value::Table(table) => {
                self.push(b'F');
                self.put_table(table);
            }
        }
    }
}
