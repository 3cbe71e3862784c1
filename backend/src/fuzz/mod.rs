//! Fuzz targets. They are no part of the API.

mod rig;
mod seeded;
mod text;
mod vfio;
mod wires;

pub use self::seeded::{on_damage, on_mutations, on_noise};
pub use self::text::{check_config, config, control};
pub use self::vfio::vfio;
pub use self::wires::{stream, vhost_user};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_gets_one_reply() {
        on_mutations(
            &[include_bytes!("../../../fuzz/seeds/control/lines.jsonl")],
            500,
            control,
        );
    }

    #[test]
    fn any_config_file_is_read_or_refused_with_its_line() {
        on_mutations(
            &[include_bytes!("../../../fuzz/seeds/files/config.toml")],
            5000,
            config,
        );
    }

    #[test]
    fn any_vfio_user_message_gets_its_reply() {
        on_noise(300, vfio);
    }

    #[test]
    fn any_frame_of_a_stream_is_counted_once() {
        on_noise(300, stream);
    }

    #[test]
    fn no_vhost_user_peer_spoils_the_wire_for_the_next() {
        on_noise(300, vhost_user);
    }
}
