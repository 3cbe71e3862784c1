//! The device's settings.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::mac::MacAddress;

/// A setting that the device cannot work with.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The number of ports is out of range, or no number.
    #[error("the device has 1 to {max} ports, not {0}", max = PortCount::MAX)]
    Ports(String),
    /// The text is not an Ethernet address.
    #[error("{0:?} is not a MAC address such as 02:4d:41:4e:41:00")]
    MacSyntax(String),
    /// The address cannot belong to a port.
    #[error("{0} is a multicast or all-zero address, which a port cannot have")]
    MacNotUnicast(MacAddress),
}

/// A valid number of Ethernet ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct PortCount(u8);

impl PortCount {
    const MAX: u8 = 16;

    /// The number itself.
    pub fn get(self) -> usize {
        self.0.into()
    }
}

impl TryFrom<i64> for PortCount {
    type Error = ConfigError;

    fn try_from(count: i64) -> Result<Self, ConfigError> {
        match u8::try_from(count) {
            Ok(count @ 1..=Self::MAX) => Ok(Self(count)),
            _ => Err(ConfigError::Ports(count.to_string())),
        }
    }
}

impl FromStr for PortCount {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let count: i64 = text.parse().map_err(|_| ConfigError::Ports(text.into()))?;
        count.try_into()
    }
}

/// How the device presents itself. Every setting has a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Config {
    /// The number of Ethernet ports (vPorts).
    pub ports: PortCount,
    /// The first port's address. The other ports count up from it.
    #[serde(deserialize_with = "unicast")]
    pub mac: MacAddress,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ports: PortCount(2),
            // Locally administered, then "MANA" in ASCII.
            mac: MacAddress([0x02, 0x4d, 0x41, 0x4e, 0x41, 0x00]),
        }
    }
}

impl Config {
    pub(crate) fn macs(&self) -> impl Iterator<Item = MacAddress> {
        (0..self.ports.0).map(|port| self.mac.plus(port.into()))
    }
}

fn unicast<'de, D: Deserializer<'de>>(input: D) -> Result<MacAddress, D::Error> {
    let mac = MacAddress::deserialize(input)?;
    if mac.is_group() || mac.0 == [0; 6] {
        return Err(serde::de::Error::custom(ConfigError::MacNotUnicast(mac)));
    }
    Ok(mac)
}
