//! Where the kernel has put modules, as the debug messages of `move_module()` tell it.

const HEADING: &str = "Final section addresses for ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub module: String,
    pub section: String,
    pub address: u64,
}

pub fn find_placements(lines: &[String]) -> Vec<Placement> {
    let (mut module, mut found) = (None, Vec::new());
    for line in lines {
        if let Some((_, name)) = line.split_once(HEADING) {
            module = name.strip_suffix(':');
        } else if let Some((module, [address, size, section])) = module.zip(words_of(line))
            && size.starts_with("0x")
            && let Some(Ok(address)) = address
                .strip_prefix("0x")
                .map(|hex| u64::from_str_radix(hex, 16))
        {
            found.push(Placement {
                module: module.to_owned(),
                section: section.to_owned(),
                address,
            });
        }
    }
    found
}

fn words_of(line: &str) -> Option<[&str; 3]> {
    let (_, rest) = line.split_once('\t')?;
    Vec::from_iter(rest.split(' ')).try_into().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_messages_may_come_between() {
        let log = "Final section addresses for mana:\n\t0xffffffffc0001000 0x00000020 .text\n\
                   eth0: up\n\t0xffffffffc0003000 0x00000008 .init.text";
        let found = super::find_placements(&Vec::from_iter(log.lines().map(String::from)));
        let short = found
            .iter()
            .map(|one| (&*one.module, &*one.section, one.address as u16));
        assert_eq!(
            Vec::from_iter(short),
            [("mana", ".text", 0x1000), ("mana", ".init.text", 0x3000)]
        );
    }
}
