//! The built-in learning switch.

use std::collections::BTreeMap;

use manasim_device::MacAddress;

/// A full table is emptied. That costs some flooding, and needs no clock.
const MAX_STATIONS: usize = 4096;

pub struct Switch {
    ports: usize,
    stations: BTreeMap<MacAddress, usize>,
}

impl Switch {
    pub fn new(ports: usize) -> Self {
        let stations = BTreeMap::new();
        Self { ports, stations }
    }

    /// Learns where the frame's sender is, and returns the ports to send it to.
    pub fn forward(&mut self, source: usize, frame: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let ports = match frame.as_chunks().0 {
            &[destination, sender, ..] => {
                self.learn(MacAddress(sender), source);
                let known = self.stations.get(&MacAddress(destination));
                known.map_or(0..self.ports, |&port| port..port + 1)
            }
            _ => 0..0,
        };
        ports.filter(move |&port| port != source)
    }

    fn learn(&mut self, station: MacAddress, port: usize) {
        if self.stations.len() == MAX_STATIONS {
            self.stations.clear();
        }
        if !station.is_group() {
            self.stations.insert(station, port);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: [u8; 6] = [2, 0, 0, 0, 0, 1];
    const B: [u8; 6] = [2, 0, 0, 0, 0, 2];
    const EVERYONE: [u8; 6] = [0xff; 6];

    fn send(switch: &mut Switch, port: usize, from: [u8; 6], to: [u8; 6]) -> Vec<usize> {
        switch.forward(port, &[to, from, [0; 6]].concat()).collect()
    }

    #[test]
    fn it_floods_until_it_has_learned() {
        let switch = &mut Switch::new(3);
        assert_eq!(send(switch, 0, A, B), [1, 2]);
        assert_eq!(send(switch, 2, B, A), [0]);
        assert_eq!(send(switch, 0, A, B), [2]);
        assert_eq!(send(switch, 0, A, EVERYONE), [1, 2]);
    }

    #[test]
    fn it_follows_a_station_that_moves_and_never_reflects() {
        let switch = &mut Switch::new(3);
        send(switch, 2, B, A);
        send(switch, 1, B, A);
        assert_eq!(send(switch, 0, A, B), [1]);
        assert_eq!(send(switch, 1, A, B), [0usize; 0]);
    }

    #[test]
    fn a_forged_broadcast_sender_captures_nothing() {
        let switch = &mut Switch::new(3);
        send(switch, 1, EVERYONE, A);
        assert_eq!(send(switch, 0, A, EVERYONE), [1, 2]);
    }

    #[test]
    fn its_table_is_bounded() {
        let switch = &mut Switch::new(2);
        for station in 0..u16::MAX {
            let [high, low] = station.to_be_bytes();
            send(switch, 0, [2, 0, 0, 0, high, low], A);
        }
        assert!(switch.stations.len() <= MAX_STATIONS);
    }
}
